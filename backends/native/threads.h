/* How C code shares the tasks of a job between threads. `pool.c` has the process's one pool, whose
   address Python hands out. No result depends on which thread runs a task. */

typedef void task_runner(void *job, i8 task, i8 worker);

typedef struct {
    /* How many of the threads that are wanted may be used now, counting the caller. */
    i8 (*workers)(i8 wanted);
    /* Returns once every task has run. Each is told which of the workers runs it. */
    void (*run)(i8 workers, i8 tasks, task_runner *run, void *job);
} pool;
