/* Finds a process's board, and its family, in /proc. */
#ifndef WHYLATE_SOURCES_PHASE_BOARD_SEARCH_H
#define WHYLATE_SOURCES_PHASE_BOARD_SEARCH_H

#include "base/buffer.h"
#include "sources/phase/board_stats.h"

/* Opens the board of a process. Returns a descriptor, -ENODATA if it has none, or -errno. */
int board_search(uint32_t pid);
/* Maps a descriptor only if it is a board that cannot shrink under the reader. */
bool board_map(int fd, struct board_view *view, uint64_t *inode);
void board_unmap(struct board_view *view);

/* Appends a uint32_t for each. */
void process_children(uint32_t pid, struct buffer *pids);
bool process_is_running(uint32_t pid);
/* The process that a thread belongs to; 0 if there is none. */
uint32_t process_of_thread(uint32_t tid);
/* The id that a process or thread has in its own pid namespace; 0 if it has ended. */
uint32_t process_own_id(uint32_t id);
/* The reverse, for a thread of that process. */
uint32_t process_find_thread(uint32_t pid, uint32_t own_id);

#endif
