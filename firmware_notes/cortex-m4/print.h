/* Number output without printf, whose floating-point support takes several kilobytes of flash. */
#ifndef PRINT_H
#define PRINT_H

#include "board.h"

/* Write `value` / 10^decimal_count, and then `suffix`. */
static inline void print_fixed_point(uint64_t value, int decimal_count, const char *suffix) {
    char buffer[24] = {0}, *text = buffer + sizeof buffer - 1;
    for (int digit_count = 0; value || digit_count <= decimal_count; digit_count++, value /= 10) {
        if (digit_count && digit_count == decimal_count) *--text = '.';
        *--text = (char)('0' + value % 10);
    }
    board_write_text(text);
    board_write_text(suffix);
}

#endif
