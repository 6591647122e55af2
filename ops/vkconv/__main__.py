from vkconv.cli.main import main

main()
