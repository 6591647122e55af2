"""`import vkconv` leaves the ops for their first use, which must make no difference."""

from tests.support.values import run_python


def test_threads_that_outlive_the_main_one_are_the_first_to_use_ops():
    ran = run_python("""
        import sys, threading
        vkconv.sqrt = "a stand-in"

        def work():
            threading.main_thread().join()
            y = vkconv.compile(vkconv.relu)(np.array([-1.0, 2.0]))
            sys.stdout.write(f"{y.tolist()} {vkconv.sqrt}\\n")

        for _ in range(3):
            threading.Thread(target=work).start()
    """)
    assert ran.stdout == "[0.0, 2.0] a stand-in\n" * 3, ran.stderr
