/* Written by tape. version_1.h says how to call it.

   Each part is a stretch of the Python. `room` is how many times larger the work buffer is than it
   has to be. Arrays are named a0, a1 and so on within each function, a0_1 is an element of one that
   is held in a variable, and each v is a value that never changes. */

#include "version_1.h"
#include "version_1_support.h"

/* The forward pass for the gradient of the code at line 42 of test_folder.py. */
static int push_1(i8 room, i8 *restrict a0, const f8 *restrict a1, const i8 *restrict a2,
        f8 *restrict a3, const f8 *restrict a4, f8 *restrict a6) {
    i8 a0_0 = a0[0];
    f8 a1_0 = a1[0];
    i8 a2_0 = a2[0];
    i8 a2_1 = a2[1];
    f8 a3_0 = a3[0];
    f8 a5_0 = 0;
    a0_0 = 0;
    const f8 v7 = a1_0;
    const i8 v8 = a2_0;
    const i8 v9 = a2_1;
    const b1 v10 = v7 > 0.0;
    for (i8 v11 = v8; v11 < v9; v11 += 1) {
        const f8 v12 = a3_0;
        const f8 v13 = a4[v11];
        if (v10) {
            a5_0 = v7;
        } else {
            const f8 v14 = v7 * 2.0;
            a5_0 = v14;
        }
        const f8 v15 = a5_0;
        const f8 v16 = v15 + 1.0;
        const f8 v17 = v13 * v16;
        const f8 v18 = v12 * v17;
        a3_0 = v18;
        const i8 v19 = a0_0;
        a0_0 = ((i8)((u8)v19 + 2));
        if (UNLIKELY(((i8)((u8)v19 + 2)) > room * 200)) return NO_ROOM;
        a6[v19] = v12;
        a6[v19 + 1] = v17;
    }
    a0[0] = a0_0;
    a3[0] = a3_0;
    return 0;
}

/* The reverse pass for the gradient of the code at line 42 of test_folder.py. */
static int reverse_2(const i8 *restrict a1, const f8 *restrict a2, i8 *restrict a3,
        f8 *restrict a4, const f8 *restrict a5, const f8 *restrict a6, f8 *restrict a7) {
    f8 a0_0 = 0;
    i8 a1_0 = a1[0];
    i8 a1_1 = a1[1];
    f8 a2_0 = a2[0];
    i8 a3_0 = a3[0];
    f8 a4_0 = a4[0];
    f8 a7_0 = a7[0];
    a0_0 = (-0.0);
    const i8 v8 = a1_0;
    const i8 v9 = a1_1;
    const f8 v10 = a2_0;
    const b1 v11 = v10 > 0.0;
    for (i8 v12 = ((i8)((u8)v9 - 1)); v12 > ((i8)((u8)v8 - 1)); v12 += -1) {
        const i8 v13 = a3_0;
        a3_0 = ((i8)((u8)v13 - 2));
        const f8 v14 = a4_0;
        a4_0 = (-0.0);
        const f8 v15 = a5[v13 - 1];
        const f8 v16 = v14 * v15;
        const f8 v17 = a5[v13 - 2];
        const f8 v18 = v14 * v17;
        const f8 v19 = a6[v12];
        const f8 v20 = v18 * v19;
        if (v11) {
            a0_0 = a0_0 + v20;
        } else {
            const f8 v21 = v20 * 2.0;
            a0_0 = a0_0 + v21;
        }
        a4_0 = v16;
    }
    const f8 v22 = a0_0;
    a7_0 = a7_0 + v22;
    a3[0] = a3_0;
    a4[0] = a4_0;
    a7[0] = a7_0;
    return 0;
}

/* The reverse pass for the careful gradient of the code at line 42 of test_folder.py. */
static int reverse_3(const i8 *restrict a1, const f8 *restrict a2, i8 *restrict a3,
        f8 *restrict a4, const f8 *restrict a5, const f8 *restrict a6, f8 *restrict a7) {
    f8 a0_0 = 0;
    i8 a1_0 = a1[0];
    i8 a1_1 = a1[1];
    f8 a2_0 = a2[0];
    i8 a3_0 = a3[0];
    f8 a4_0 = a4[0];
    f8 a7_0 = a7[0];
    a0_0 = (-0.0);
    const i8 v8 = a1_0;
    const i8 v9 = a1_1;
    const f8 v10 = a2_0;
    const b1 v11 = v10 > 0.0;
    for (i8 v12 = ((i8)((u8)v9 - 1)); v12 > ((i8)((u8)v8 - 1)); v12 += -1) {
        const i8 v13 = a3_0;
        a3_0 = ((i8)((u8)v13 - 2));
        const f8 v14 = a4_0;
        a4_0 = (-0.0);
        const f8 v15 = a5[v13 - 1];
        const f8 v16 = v14 * v15;
        const b1 v17 = is_kept_f8(v14);
        const f8 v18 = 0.0 + v16;
        const f8 v19 = v17 ? v18 : (-0.0);
        const f8 v20 = a5[v13 - 2];
        const f8 v21 = v14 * v20;
        const f8 v22 = 0.0 + v21;
        const f8 v23 = v17 ? v22 : (-0.0);
        const f8 v24 = a6[v12];
        const f8 v25 = v23 * v24;
        const b1 v26 = is_kept_f8(v23);
        const f8 v27 = 0.0 + v25;
        const f8 v28 = v26 ? v27 : (-0.0);
        if (v11) {
            a0_0 = a0_0 + v28;
        } else {
            const f8 v29 = v28 * 2.0;
            const b1 v30 = is_kept_f8(v28);
            const f8 v31 = 0.0 + v29;
            const f8 v32 = v30 ? v31 : (-0.0);
            a0_0 = a0_0 + v32;
        }
        a4_0 = v19;
    }
    const f8 v33 = a0_0;
    a7_0 = a7_0 + v33;
    a3[0] = a3_0;
    a4[0] = a4_0;
    a7[0] = a7_0;
    return 0;
}

/* The results. */
static int part_4(const f8 *restrict a0_p_rate, f8 *restrict a1) {
    f8 a0_p_rate_0 = a0_p_rate[0];
    f8 a1_0 = a1[0];
    const f8 v2 = a0_p_rate_0;
    a1_0 = v2;
    a1[0] = a1_0;
    return 0;
}

/* For line 42 of test_folder.py. */
static int part_5(i8 room, const f8 *restrict a0, f8 *restrict a1, i8 *restrict a2,
        f8 *restrict a3, i8 *restrict a4, const f8 *restrict a5, f8 *restrict a6, f8 *restrict a7,
        i8 *restrict a8) {
    f8 a0_0 = a0[0];
    f8 a7_0 = a7[0];
    i8 a8_0 = a8[0];
    const f8 v9 = a0_0;
    a1[0] = v9;
    a2[0] = 0;
    a2[1] = 100;
    a3[0] = 1.0;
    TRY(push_1(room, a4, a1, a2, a3, a5, a6));
    const f8 v10 = a3[0];
    a7_0 = v10;
    a8_0 = 0;
    a7[0] = a7_0;
    a8[0] = a8_0;
    return 0;
}

/* For line 42 of test_folder.py. */
static int part_6(const f8 *restrict a0, f8 *restrict a1, f8 *restrict a2, f8 *restrict a3,
        const i8 *restrict a4, i8 *restrict a5, const f8 *restrict a6, const f8 *restrict a7,
        u1 *restrict a8) {
    f8 a0_0 = a0[0];
    b1 a8_0 = a8[0];
    const f8 v9 = a0_0;
    a1[0] = v9;
    a2[0] = (-0.0);
    a3[0] = 1.0;
    TRY(reverse_2(a4, a1, a5, a3, a6, a7, a2));
    const f8 v10 = a2[0];
    const b1 v11 = v10 != v10;
    const i8 v12 = v11;
    const b1 v13 = v12;
    a8_0 = v13;
    a8[0] = a8_0;
    return 0;
}

/* For line 42 of test_folder.py. */
static int part_7(i8 room, const u1 *restrict a0, i8 *restrict a1, f8 *restrict a2,
        i8 *restrict a3, const f8 *restrict a4, const f8 *restrict a5, f8 *restrict a6,
        f8 *restrict a7, f8 *restrict a8, f8 *restrict a9) {
    b1 a0_0 = a0[0];
    f8 a9_0 = a9[0];
    const b1 v10 = a0_0;
    if (v10) {
        a1[0] = 0;
        a1[1] = 100;
        a2[0] = 1.0;
        TRY(push_1(room, a3, a4, a1, a2, a5, a6));
        a7[0] = (-0.0);
        a8[0] = 1.0;
        TRY(reverse_3(a1, a4, a3, a8, a6, a5, a7));
    }
    const f8 v11 = a7[0];
    a9_0 = v11;
    a9[0] = a9_0;
    return 0;
}

/* For line 42 of test_folder.py. */
static int part_8(const f8 *restrict a0, const f8 *restrict a1, f8 *restrict a2, f8 *restrict a3) {
    f8 a0_0 = a0[0];
    f8 a1_0 = a1[0];
    f8 a2_0 = a2[0];
    f8 a3_0 = a3[0];
    const f8 v4 = a0_0;
    const f8 v5 = v4 + 0.0;
    const f8 v6 = a1_0;
    a2_0 = v6;
    a3_0 = v5;
    a2[0] = a2_0;
    a3[0] = a3_0;
    return 0;
}

int version_1_call(double in_p_rate, double *out_0, double *out_1_rate, const void *data,
        void *work, size_t work_size) {
    if (!work || work_size < VERSION_1_WORK_SIZE) return NO_ROOM;
    if (!data) return BAD_DATA;
    const i8 room = 1;
    char *const memory = (char *)work + -(uintptr_t)work % 64;
    const f8 *const c3 = (const f8 *)((const char *)data + 0);
    f8 *const t0 = (f8 *)(memory + room * 0);
    f8 *const t1 = (f8 *)(memory + room * 8);
    i8 *const t2 = (i8 *)(memory + room * 1024);
    f8 *const t3 = (f8 *)(memory + room * 16);
    i8 *const t4 = (i8 *)(memory + room * 24);
    f8 *const t5 = (f8 *)(memory + room * 2048);
    f8 *const t6 = (f8 *)(memory + room * 32);
    i8 *const t7 = (i8 *)(memory + room * 40);
    f8 *const t8 = (f8 *)(memory + room * 40);
    f8 *const t9 = (f8 *)(memory + room * 16);
    f8 *const t10 = (f8 *)(memory + room * 8);
    u1 *const t11 = (u1 *)(memory + room * 48);
    i8 *const t12 = (i8 *)(memory + room * 1024);
    f8 *const t13 = (f8 *)(memory + room * 24);
    i8 *const t14 = (i8 *)(memory + room * 8);
    f8 *const t15 = (f8 *)(memory + room * 2048);
    f8 *const t16 = (f8 *)(memory + room * 0);
    f8 *const t17 = (f8 *)(memory + room * 56);
    TRY(part_4(&in_p_rate, t0));
    TRY(part_5(room, t0, t1, t2, t3, t4, c3, t5, t6, t7));
    TRY(part_6(t0, t8, t9, t10, t2, t4, t5, c3, t11));
    TRY(part_7(room, t11, t12, t13, t14, t8, c3, t15, t9, t16, t17));
    TRY(part_8(t17, t6, out_0, out_1_rate));
    return 0;
}

int version_1_read_data(const char *path, void *data) {
    FILE *file = fopen(path, "rb");
    if (!file) return BAD_DATA;
    const size_t size = VERSION_1_DATA_SIZE;
    const int is_whole = (!size || fread(data, 1, size, file) == size) && fgetc(file) == EOF;
    fclose(file);
    return is_whole ? 0 : BAD_DATA;
}

const char *version_1_message(int code) {
    static const char *const messages[] = {
        "no error",
        "the work buffer is too small",
        "it was asked to stop",
        "the data is missing, or is not that of this function",
    };
    const int count = sizeof messages / sizeof *messages;
    return code >= 0 && code < count ? messages[code] : "no such error code";
}
