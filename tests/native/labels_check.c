/* Parses each line of standard input, and prints its labels in hexadecimal. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../firmware_notes/c/src/labels.h"

int main(void) {
    for (char line[4096]; fgets(line, sizeof line, stdin); putchar('\n')) {
        line[strcspn(line, "\n")] = '\0';
        char *json = strdup(line);
        const char **labels = malloc(strlen(json) / 4 * sizeof *labels);
        size_t count = edgeser_parse_labels(json, labels);
        for (size_t i = 0; i < count; i++, putchar(' '))
            for (const char *byte = labels[i]; *byte; byte++) printf("%02x", (unsigned char)*byte);
        free(labels);
        free(json);
    }
    return 0;
}
