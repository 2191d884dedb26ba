#include "monitor/recorder.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "analysis/clips.h"
#include "clock/system.h"
#include "store/writer.h"

#define FILES_WANTED 1000
#define PERIOD_MAX_NS (60 * SECOND)
/* A file takes whole blocks of the disk, and needs a few to hold anything. */
#define BLOCK_BYTES ((int64_t)4096)
#define FILE_BYTES_MIN (2 * BLOCK_BYTES)
/* Names sort by time. No other file is ever removed. */
#define NAME_FORMAT "whylate-%Y%m%dT%H%M%SZ.wlat"
#define NAME_PATTERN "whylate-[0-9]???????T[0-9]?????Z.wlat"
#define PATH_SIZE 4096

struct recorder {
    const struct recorder_settings *settings;
    struct clips *clips;
    int64_t period_ns, file_bytes, due_ns, bytes;
    time_t named_at;
    bool is_down;
    char draft[PATH_SIZE];
};

static int64_t on_disk(int64_t bytes)
{
    return (bytes + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
}

static int is_ours(const struct dirent *entry)
{
    return fnmatch(NAME_PATTERN, entry->d_name, 0) == 0;
}

/* Removes the files that are too old, and the oldest of the rest until `room` is free. */
static void prune(struct recorder *recorder, int64_t room)
{
    const struct recorder_settings *settings = recorder->settings;
    time_t oldest = time(NULL) - (time_t)(settings->retention_ns / SECOND);
    struct dirent **entries = NULL;
    bool is_full = false;
    recorder->bytes = 0;
    for (int i = scandir(settings->directory, &entries, is_ours, alphasort); i-- > 0;) {
        char path[PATH_SIZE];
        struct stat status;
        snprintf(path, sizeof(path), "%s/%s", settings->directory, entries[i]->d_name);
        free(entries[i]);
        if (lstat(path, &status) != 0 || !S_ISREG(status.st_mode))
            continue;
        is_full |= recorder->bytes + on_disk(status.st_size) + room > settings->disk_bytes;
        if (!(is_full || status.st_mtime < oldest) || unlink(path) != 0)
            recorder->bytes += on_disk(status.st_size);
    }
    free(entries);
}

/* Makes it if it is missing. */
static int claim_directory(const char *directory)
{
    struct stat status;
    if (strlen(directory) > PATH_SIZE - 300)
        return -ENAMETOOLONG;
    if ((mkdir(directory, 0750) != 0 && errno != EEXIST) || stat(directory, &status) != 0)
        return last_error();
    if (!S_ISDIR(status.st_mode))
        return -ENOTDIR;
    return access(directory, W_OK) == 0 ? 0 : last_error();
}

int recorder_open(const struct recorder_settings *settings, struct recorder **out,
                  struct error *err)
{
    const char *directory = settings->directory;
    int code = claim_directory(directory);
    if (code)
        return fail(err, code,
                    "cannot keep recordings in %s: %s; give --dir a writable directory, or a new "
                    "name inside one",
                    directory, strerror(-code));
    struct recorder *recorder = calloc(1, sizeof(*recorder));
    if (!recorder || (recorder->clips = clips_new()) == NULL) {
        free(recorder);
        return fail_memory(err);
    }
    /* Every period gets the same share, so a bad hour cannot push out a calm week. */
    int64_t period_ns = clamp_i64(settings->retention_ns / FILES_WANTED, SECOND, PERIOD_MAX_NS);
    int64_t files =
        clamp_i64(settings->retention_ns / period_ns, 1, settings->disk_bytes / FILE_BYTES_MIN);
    recorder->settings = settings;
    recorder->period_ns = settings->retention_ns / files;
    recorder->file_bytes = settings->disk_bytes / files;
    recorder->due_ns = monotonic_now() + recorder->period_ns;
    snprintf(recorder->draft, sizeof(recorder->draft), "%s/.whylate-draft", directory);
    prune(recorder, 0);
    *out = recorder;
    return 0;
}

void recorder_add(struct recorder *recorder, const struct judged *judged)
{
    clips_add(recorder->clips, judged);
}

static void put_record(void *writer, const struct record *record)
{
    writer_put(writer, record, false);
}

static void put_message(void *writer, const struct message *message, bool is_spike)
{
    writer_put(writer, &(struct record){.type = RECORD_MESSAGE, .message = message}, is_spike);
}

/* Returns the size of the draft, or -errno. */
static int64_t write_draft(const struct recorder *recorder, const struct summary *summary,
                           size_t count, struct error *err)
{
    struct writer *writer = NULL;
    unlink(recorder->draft);
    int code = writer_open(recorder->draft, &writer, err);
    if (code)
        return code;
    struct sink sink = {put_record, writer};
    int64_t now = monotonic_now();
    for (size_t i = 0; i < summary->fact_count; i++)
        sink_fact(&sink, summary->facts[i].key, "%s", summary->facts[i].value);
    sink_clock(&sink, (struct clock_sample){now, now + summary->realtime_offset_ns, 0});
    sink_note(&sink, NOTE_WARNING,
              "a flight recording holds only the worst spikes and the messages just before them, "
              "so its counts and percentiles are not the service's");
    for (size_t i = 0; i < summary->note_count; i++)
        if (summary->notes[i].kind == NOTE_BLIND_SPOT)
            sink_note(&sink, NOTE_BLIND_SPOT, "%s", summary->notes[i].text);
    clips_play(recorder->clips, count, put_message, writer);
    code = writer_close(writer, err);
    struct stat status;
    return code ? code : stat(recorder->draft, &status) == 0 ? on_disk(status.st_size) : 0;
}

static int write_file(struct recorder *recorder, const struct summary *summary, struct error *err)
{
    size_t count = clips_count(recorder->clips);
    int64_t size = write_draft(recorder, summary, count, err);
    while (size > 0 && size > recorder->file_bytes && count > 1) {
        count = max_size((size_t)((int64_t)count * recorder->file_bytes / size) * 15 / 16, 1);
        size = write_draft(recorder, summary, count, err);
    }
    if (size < 0)
        return (int)size;
    char name[64], path[PATH_SIZE];
    struct tm parts;
    recorder->named_at = (time_t)max_i64(time(NULL), recorder->named_at + 1);
    strftime(name, sizeof(name), NAME_FORMAT, gmtime_r(&recorder->named_at, &parts));
    snprintf(path, sizeof(path), "%s/%s", recorder->settings->directory, name);
    if (rename(recorder->draft, path) != 0) {
        int code = last_error();
        return fail(err, code, "cannot write %s: %s", path, strerror(-code));
    }
    recorder->bytes += size;
    return 0;
}

int recorder_rest(struct recorder *recorder, const struct summary *summary, bool is_last,
                  struct error *err)
{
    int64_t now = monotonic_now();
    if (now < recorder->due_ns && !is_last)
        return 0;
    recorder->due_ns = now + recorder->period_ns;
    bool has_spikes = clips_count(recorder->clips) > 0;
    prune(recorder, has_spikes ? recorder->file_bytes : 0);
    if (!has_spikes)
        return 0;
    int code = write_file(recorder, summary, err);
    if (code)
        unlink(recorder->draft);
    recorder->is_down = code != 0;
    clips_clear(recorder->clips);
    return code;
}

bool recorder_is_up(const struct recorder *recorder)
{
    return !recorder->is_down;
}

int64_t recorder_bytes(const struct recorder *recorder)
{
    return recorder->bytes;
}

void recorder_close(struct recorder *recorder)
{
    if (recorder)
        clips_free(recorder->clips);
    free(recorder);
}
