/* Runs a fuzz target on each file that is named, without libFuzzer. */
#include "fuzz.h"

int main(int count, char **paths)
{
    static uint8_t bytes[MIB];
    REQUIRE(count > 1);
    for (int i = 1; i < count; i++) {
        fprintf(stderr, "%s\n", paths[i]);
        FILE *file = fopen(paths[i], "rb");
        REQUIRE(file != NULL);
        size_t size = fread(bytes, 1, sizeof(bytes), file);
        REQUIRE(feof(file) != 0);
        fclose(file);
        uint8_t *input = exact_copy(cursor_over(bytes, size));
        LLVMFuzzerTestOneInput(input, size);
        free(input);
    }
    return 0;
}
