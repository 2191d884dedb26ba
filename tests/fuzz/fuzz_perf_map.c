/* Input: a perf map. Its first half is written, then the rest, and then that alone in its place. */
#include <fcntl.h>
#include <unistd.h>

#include "base/os.h"
#include "clock/system.h"
#include "proc/perf_map.h"

#include "fuzz.h"

#define QUESTIONS_MAX 32

/* Asks about the address that each line seems to begin with. */
static void ask(struct perf_map *map, struct cursor lines, int64_t time_ns)
{
    for (int asked = 0; asked < QUESTIONS_MAX && cursor_left(&lines); asked++) {
        char *line = take_line(&lines);
        struct jit_name name = jit_name(line);
        perf_map_name(map, strtoull(line, NULL, 16), time_ns, &name);
        REQUIRE(name.text[0] && memchr(name.text, '\0', sizeof(name.text)));
        REQUIRE(!strchr(name.text, '\n'));
        free(line);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char path[64];
    snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
    unlink(path);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND, 0600);
    struct perf_map *map = perf_map_new((uint32_t)getpid());
    struct cursor all = cursor_over(data, size);
    size_t half = size / 2;
    REQUIRE(fd >= 0 && map && os_write_all(fd, data, half) == 0);
    ask(map, all, monotonic_now());
    int64_t between_ns = monotonic_now();
    REQUIRE(os_write_all(fd, data + half, size - half) == 0);
    ask(map, all, between_ns);
    REQUIRE(ftruncate(fd, 0) == 0 && os_write_all(fd, data + half, size - half) == 0);
    ask(map, all, between_ns);
    ask(map, all, monotonic_now());
    perf_map_free(map);
    close(fd);
    unlink(path);
    return 0;
}
