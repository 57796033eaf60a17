/* qemu's Cortex-M4 board, mps2-an386. It has no microphone, so the audio comes from the host's
 * file audio.pcm by semihosting. At the end, it reports the instruction count and the stack use. */
#include <fcntl.h>
#include <unistd.h>

#include "board.h"
#include "print.h"

#define UART_DATA (*(volatile uint32_t *)0x40004000)
#define UART_STATE (*(volatile uint32_t *)0x40004004)
#define UART_CONTROL (*(volatile uint32_t *)0x40004008)
#define UART_BAUD_DIVISOR (*(volatile uint32_t *)0x40004010)
#define COUNTER (*(volatile uint32_t *)0x40028018)

enum {
    UART_TRANSMIT_FULL = 1,
    UART_TRANSMIT_ENABLE = 1,
    CLOCK_HZ = 25000000,
    BAUD_RATE = 115200,
    /* With `-icount shift=0`, an instruction lasts 1 ns. */
    INSTRUCTIONS_PER_TICK = 1000000000 / CLOCK_HZ,
    STACK_FILL_PATTERN = 0xA5,
};

/* From picolibc's linker script: the end of the static data, and the top of the stack. */
extern volatile uint8_t __heap_start[], __stack[];

static int audio_descriptor;
static uint32_t start_ticks;

/* The lowest byte that no longer holds the pattern is the stack's high-water mark. */
static void fill_unused_stack(void) {
    volatile uint8_t *stack_pointer;
    __asm__ volatile("mov %0, sp" : "=r"(stack_pointer));
    for (volatile uint8_t *byte = __heap_start; byte < stack_pointer; byte++)
        *byte = STACK_FILL_PATTERN;
}

bool board_start(void) {
    fill_unused_stack();
    UART_BAUD_DIVISOR = CLOCK_HZ / BAUD_RATE;
    UART_CONTROL = UART_TRANSMIT_ENABLE;
    audio_descriptor = open("audio.pcm", O_RDONLY);
    if (audio_descriptor < 0) board_write_text("cannot open audio.pcm in the working directory\n");
    start_ticks = COUNTER;
    return audio_descriptor >= 0;
}

size_t board_read_audio(int16_t *samples, size_t capacity) {
    ssize_t byte_count = read(audio_descriptor, samples, capacity * sizeof *samples);
    return byte_count > 0 ? (size_t)byte_count / sizeof *samples : 0;
}

void board_write_text(const char *text) {
    for (; *text; text++) {
        while (UART_STATE & UART_TRANSMIT_FULL) continue;
        UART_DATA = (uint8_t)*text;
    }
}

void board_stop(void) {
    uint64_t instruction_count = (uint64_t)(COUNTER - start_ticks) * INSTRUCTIONS_PER_TICK;
    volatile uint8_t *watermark = __heap_start;
    while (*watermark == STACK_FILL_PATTERN) watermark++;
    print_fixed_point(instruction_count, 0, " instructions, ");
    print_fixed_point((uint64_t)(__stack - watermark), 0, " bytes of stack\n");
}
