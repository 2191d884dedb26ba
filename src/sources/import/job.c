#include "sources/import/job.h"

/* September 2001. No clock that counts from a boot gets this far. */
#define EARLIEST_DATE_NS (SECOND * SECOND)

void job_begin(struct job *job, const char *format, const char *description)
{
    job->begun = true;
    job->context->begin(job->sink->context);
    sink_fact(job->sink, FACT_TITLE, "whylate import: %s (%s)", job->title, description);
    sink_fact(job->sink, "import.format", "%s", format);
}

void job_tie_clock(const struct job *job, int64_t file_ns, int64_t wall_ns)
{
    if (wall_ns >= EARLIEST_DATE_NS)
        sink_clock(job->sink, (struct clock_sample){file_ns, wall_ns, 0});
}

struct feed *job_new_feed(const struct job *job, bool has_payloads)
{
    struct feed_settings settings = has_payloads ? job->settings->feed : (struct feed_settings){0};
    settings.sink = *job->sink;
    settings.names = job->context->names;
    return feed_new(&settings);
}

int job_finish_feed(struct feed *feed, int code, struct error *err)
{
    struct error later;
    int feed_code = feed ? feed_finish(feed, code ? &later : err) : 0;
    return code ? code : feed_code;
}
