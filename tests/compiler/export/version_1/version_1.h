/* Exported by tape: growth(p: {'rate': float64}) -> (float64, {'rate': float64}) */

#ifndef VERSION_1_H_INCLUDED
#define VERSION_1_H_INCLUDED

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The least size of the work buffer, in bytes. That is enough for every input. */
#define VERSION_1_WORK_SIZE ((size_t)3712)

/* The size of data.bin. If it is 0, `data` may be NULL. */
#define VERSION_1_DATA_SIZE ((size_t)800)

/* Error codes. Each higher one stands for a line of the Python that cannot go on. */
enum { VERSION_1_OK, VERSION_1_WORK_TOO_SMALL, VERSION_1_WAS_STOPPED, VERSION_1_DATA_INVALID };

/* The function. It returns an error code, and after an error its results mean nothing. It keeps no
   state, so threads may call it at once if each has its own work buffer. */
/* Arrays lie by rows, and results must overlap nothing.

     in_p_rate   p['rate']: float64
     out_0       result[0]: float64
     out_1_rate  result[1]['rate']: float64 */
int version_1_call(double in_p_rate, double *out_0, double *out_1_rate, const void *data,
        void *work, size_t work_size);

/* Reads data.bin from a path into memory that is aligned as malloc's is. Returns an error code. */
int version_1_read_data(const char *path, void *data);

/* What an error code means. */
const char *version_1_message(int code);

#ifdef __cplusplus
}
#endif

#endif
