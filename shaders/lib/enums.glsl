// Written by `make shaders` from kernels/enums.py.

// ELEMENT
const uint FLOAT32 = 0;
const uint FLOAT16 = 1;
const uint INT64 = 2;
const uint INT32 = 3;
const uint INT8 = 4;
const uint UINT8 = 5;
const uint BOOL = 6;
// FUNCTION
const uint IDENTITY = 0;
const uint RELU = 1;
const uint RELU6 = 2;
const uint LEAKY_RELU = 3;
const uint SILU = 4;
const uint GELU = 5;
const uint SIGMOID = 6;
const uint TANH = 7;
const uint HARDSWISH = 8;
const uint CLIP = 9;
const uint HARDSIGMOID = 10;
const uint PRELU = 11;
const uint ADD = 12;
const uint SUB = 13;
const uint MUL = 14;
const uint DIV = 15;
const uint MULADD = 16;
const uint MAX = 17;
const uint MIN = 18;
const uint POW = 19;
const uint ABS = 20;
const uint SIGN = 21;
const uint FLOOR = 22;
const uint CEIL = 23;
const uint SQRT = 24;
const uint EXP = 25;
const uint LOG = 26;
const uint ERF = 27;
const uint ELU = 28;
const uint SOFTPLUS = 29;
const uint EQUAL = 30;
const uint LESS = 31;
const uint LESS_EQUAL = 32;
const uint WHERE = 33;
const uint NOT_EQUAL = 34;
const uint TRUNC = 35;
const uint COPYSIGN = 36;
const uint ROUND_FLOAT16 = 37;
const uint ROUND_BFLOAT16 = 38;
const uint LOG1P = 39;
const uint EXPM1 = 40;
const uint ROUND = 41;
const uint FMOD = 42;
const uint MOD = 43;
const uint SIN = 44;
const uint COS = 45;
const uint TAN = 46;
const uint ASIN = 47;
const uint ACOS = 48;
const uint ATAN = 49;
const uint SINH = 50;
const uint COSH = 51;
const uint ASINH = 52;
const uint ACOSH = 53;
const uint ATANH = 54;
const uint ATAN2 = 55;
const uint HYPOT = 56;
const uint FLOOR_DIVIDE = 57;
const uint QUOTIENT = 58;
const uint BIT_AND = 59;
const uint BIT_OR = 60;
const uint BIT_XOR = 61;
const uint SHIFT_LEFT = 62;
const uint SHIFT_RIGHT = 63;
const uint RANDOM_BITS = 64;
const uint ADD_INT32 = 65;
const uint ADD_INT32_TO_FLOAT = 66;
const uint DEQUANTIZE = 67;
const uint SATURATE = 68;
const uint SOFTSIGN = 69;
const uint THRESHOLDED_RELU = 70;
const uint SCALED_TANH = 71;
// REDUCTION
const uint SUM = 0;
const uint PRODUCT = 1;
const uint MAXIMUM = 2;
const uint MINIMUM = 3;
const uint ARGMAX = 4;
const uint SQUARES = 5;
const uint TWO_SUMS = 6;
const uint MOMENTS = 7;
const uint SOFTMAX = 8;
const uint LOG_SOFTMAX = 9;
const uint EXTREMES = 10;
// PADDING
const uint ZEROS = 0;
const uint REFLECT = 1;
const uint REPLICATE = 2;
const uint CIRCULAR = 3;
const uint SYMMETRIC = 4;
// STEP
const uint NO_STEP = 0;
const uint UNIT_STEP = 1;
const uint STEP_OF_Y = 2;
const uint OWN_STEP = 3;
const uint SPLIT_STEP = 4;
// ACCESS
const uint BROADCAST = 0;
const uint DENSE = 1;
const uint STRIDED = 2;
const uint REVERSED = 3;
// BLOCK_HEADER
const uint NO_HEADER = 0;
const uint HALF_SCALE = 1;
const uint HALF_PAIR = 2;
const uint FLOAT_SCALE = 3;
const uint FLOAT_PAIR = 4;
// CELL
const uint RNN = 0;
const uint LSTM = 1;
const uint GRU = 2;
const uint GRU_RESET = 3;
const uint GRU_AFTER_RESET = 4;
// WINDOW
const uint WEIGHTED_SUM = 0;
const uint PEAK = 1;
const uint FIND_PEAKS = 2;
const uint TO_PEAKS = 3;
// TRANSFORM
const uint OF_WEIGHTS = 0;
const uint OF_INPUT = 1;
const uint OF_OUTPUT = 2;
// SWEEP
const uint ATTEND = 0;
const uint TO_QUERIES = 1;
const uint TO_KEYS = 2;
const uint TO_VALUES = 3;
