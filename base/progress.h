// Signs of life. Long work says after each piece that it is advancing, wherever that work lives.
#pragma once

typedef struct {
    void (*advanced)(void *context);
    void *context;
} ProgressListener;

// Sets the listener of the calling thread alone, so it needs no lock. {0} removes it.
void progress_listen(ProgressListener listener);

// Costs about one reading of the clock, and keeps errno. Never call it from a wait that has no
// deadline of its own.
void progress_note(void);
