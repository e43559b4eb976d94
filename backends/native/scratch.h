/* Working memory for the calling thread, whose stack may be as small as 64 KiB. The C library
   allocates it when a thread first asks, and frees it when that thread ends. */

static char *thread_scratch(void) {
    static _Thread_local char bytes[SCRATCH_BYTES + 63];
    return bytes + -(__UINTPTR_TYPE__)bytes % 64;
}
