/* The integer and real types, named by kind and size as nodes name them. For C and CUDA C alike. */

typedef signed char i1;
typedef short i2;
typedef int i4;
typedef long long i8;
typedef unsigned char u1;
typedef unsigned short u2;
typedef unsigned u4;
typedef unsigned long long u8;
typedef float f4;
typedef double f8;
