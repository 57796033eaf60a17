/* What the application needs from a board. To port the firmware, implement these functions. */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Start the serial port and the audio input. On failure, print the cause and return false. */
bool board_start(void);
/* Wait for 16 kHz mono audio. Returns the sample count, at most `capacity`, or 0 at the end. */
size_t board_read_audio(int16_t *samples, size_t capacity);
void board_write_text(const char *text);
/* Called after the end of the audio, which a microphone never reaches. */
void board_stop(void);

#endif
