/* Enough of CUDA to run a kernel's own source on the host.

   Blocks and threads run one at a time and last first, so that code which counts on their order
   fails. In a kernel that has barriers each thread is a coroutine, and runs up to the next one. */

#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static

static struct { unsigned x; } blockIdx, threadIdx;

static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
static int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
/* On a card these two are single instructions. */
static unsigned short to_half(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
static float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
template <class T> static void atomicAdd(T *at, T x) { *at += x; }

enum { MOST_THREADS = 1024, STACK = 1 << 15 };
static ucontext_t scheduler, contexts[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static unsigned waiting;
static void (*running)(long long, long long);
static long long *arguments;

static void __syncthreads() {
    waiting++;
    swapcontext(&contexts[threadIdx.x], &scheduler);
}

static void thread() { running(arguments[0], arguments[1]); }

/* Returns 1 if some threads of a block reach a barrier that others do not. */
extern "C" int simulate(void (*kernel)(long long, long long), unsigned blocks, unsigned threads,
                        long long *given, int has_barriers) {
    running = kernel, arguments = given;
    for (blockIdx.x = blocks; blockIdx.x--;) {
        for (threadIdx.x = threads; threadIdx.x--;) {
            if (!has_barriers) {
                thread();
                continue;
            }
            ucontext_t *context = &contexts[threadIdx.x];
            getcontext(context);
            context->uc_stack.ss_sp = stacks[threadIdx.x], context->uc_stack.ss_size = STACK;
            context->uc_link = &scheduler;
            makecontext(context, thread, 0);
        }
        for (int turn = 0; has_barriers; turn++) {
            waiting = 0;
            for (unsigned k = 0; k < threads; k++) { /* each way in turn, to expose a race */
                threadIdx.x = turn % 2 ? k : threads - 1 - k;
                swapcontext(&scheduler, &contexts[threadIdx.x]);
            }
            if (!waiting) break;
            if (waiting != threads) return 1;
        }
    }
    return 0;
}
