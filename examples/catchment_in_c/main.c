/* Prints the value and the gradient of model.py's function, with no Python. That file says how to
   build this. */

#include <stdio.h>
#include <stdlib.h>

#include "catchment.h"

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s data.bin capacity rate\n", argv[0]);
        return 2;
    }
    const double p[2] = {atof(argv[2]), atof(argv[3])};
    double value, gradient[2];
    void *data = malloc(CATCHMENT_DATA_SIZE), *work = malloc(CATCHMENT_WORK_SIZE);
    if (!data || !work) return 1;

    int error = catchment_read_data(argv[1], data);
    if (!error) error = catchment_call(p, &value, gradient, data, work, CATCHMENT_WORK_SIZE);
    if (error) fprintf(stderr, "%s\n", catchment_message(error));
    else printf("%.17g %.17g %.17g\n", value, gradient[0], gradient[1]);

    free(data);
    free(work);
    return error != CATCHMENT_OK;
}
