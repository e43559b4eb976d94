/* What `tape.load_function` puts between an export's header and its other files. It turns on vector
   code, lends it NumPy's BLAS, and lets Ctrl-C stop it. CALL is the call of the entry point. */

#define TAPE_EXACT
#define TAPE_SIMD
#define TAPE_SHOULD_STOP is_interrupted

#ifdef BLAS_INTEGER
#define TAPE_BLAS
enum { CblasRowMajor = 101, CblasNoTrans = 111, CblasTrans = 112 };
void *blas_cblas_sgemm, *blas_cblas_dgemm;
#define GEMM(T, N) void (*)(int, int, int, N, N, N, T, const T *, N, const T *, N, T, T *, N)
#define cblas_sgemm ((GEMM(float, BLAS_INTEGER))blas_cblas_sgemm)
#define cblas_dgemm ((GEMM(double, BLAS_INTEGER))blas_cblas_dgemm)
#endif

void *PyEval_SaveThread(void), PyEval_RestoreThread(void *), PyGILState_Release(int);
int PyGILState_Ensure(void), PyErr_CheckSignals(void);

static __attribute__((noinline, cold)) int is_interrupted(void) {
    const int state = PyGILState_Ensure(), raised = PyErr_CheckSignals();
    PyGILState_Release(state);
    return raised;
}

/* It is entered with the interpreter's lock held, so that ctypes passes on a KeyboardInterrupt. */
int run(void **at, size_t work_size) {
    void *thread = PyEval_SaveThread();
    const int code = CALL;
    PyEval_RestoreThread(thread);
    return code;
}
