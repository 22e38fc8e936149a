#include "base/progress.h"

#include <errno.h>

static _Thread_local ProgressListener current;

void progress_listen(ProgressListener listener) {
    current = listener;
}

void progress_note(void) {
    if (!current.advanced)
        return;
    int cause = errno;
    current.advanced(current.context);
    errno = cause;
}
