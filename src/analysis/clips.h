/* The worst spikes of each cause, each with the ordinary messages that came just before it. */
#ifndef WHYLATE_ANALYSIS_CLIPS_H
#define WHYLATE_ANALYSIS_CLIPS_H

#include "analysis/judge.h"

#define CLIPS_MAX 128
/* Enough that spikes stay above p90 among them, and are found again on replay. */
#define CLIP_CONTEXT 16

struct clips;

struct clips *clips_new(void);
void clips_free(struct clips *clips);
void clips_add(struct clips *clips, const struct judged *judged);
size_t clips_count(const struct clips *clips);
/* Hands over the messages of the `count` best clips, each once and in order. Causes take turns. */
void clips_play(const struct clips *clips, size_t count,
                void (*take)(void *context, const struct message *message, bool is_spike),
                void *context);
void clips_clear(struct clips *clips);

#endif
