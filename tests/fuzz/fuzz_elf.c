/* Input: an ELF file, as a traced process could map. Its markers, symbols, frames and Go tables are
 * read. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/os.h"
#include "proc/catalog.h"
#include "proc/demangle.h"
#include "proc/elf_image.h"
#include "proc/go_names.h"
#include "runtimes/go_types.h"

#include "fuzz.h"

#define LOOK_UP_STEP 3

static void read_catalog(int fd, size_t size)
{
    struct catalog catalog = {0};
    if (catalog_read(&catalog, fd, true)) {
        REQUIRE(!catalog.loader || strlen(catalog.loader) < size);
        for (size_t i = 0; i < catalog_count(&catalog); i++) {
            const struct place *place = catalog_at(&catalog, i);
            REQUIRE(place->offset && (!place->provider || strlen(place->name) < size));
            REQUIRE(!place->provider || strlen(place->provider) < size);
            char name[80];
            demangle(place->name, name, sizeof(name));
            REQUIRE(strnlen(name, sizeof(name)) < sizeof(name));
        }
    }
    catalog_close(&catalog);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("elf", 0);
    REQUIRE(fd >= 0 && os_write_all(fd, data, size) == 0);
    read_catalog(fd, size);
    struct elf_file file;
    if (elf_file_open(&file, fd))
        go_find_offsets(&file, &(struct go_offsets){0});
    elf_file_close(&file);
    struct image *image = image_read(fd);
    if (image_debug_link(image))
        image_add_symbols(image, fd);
    close(fd);
    for (size_t offset = 0; image && offset < size; offset += LOOK_UP_STEP) {
        struct code_place place = image_look_up(image, offset);
        REQUIRE(!place.symbol || strlen(place.symbol) > 0);
        const char *inlined[4];
        size_t count = place.is_go
                           ? image_inlined_calls(image, place.address, inlined, ARRAY_SIZE(inlined))
                           : 0;
        for (size_t i = 0; i < count; i++) {
            char name[16];
            go_write_name(inlined[i], name, sizeof(name));
            REQUIRE(inlined[i][0] && !(go_is_idle(inlined[i]) && !go_is_standard(inlined[i])));
        }
    }
    image_free(image);
    return 0;
}
