// What `lockstep --complete WORD...` offers for the last word, a line each. cli/completion.bash
// asks.
#pragma once

#include "base/options.h"

void completion_offer(Buffer *out, const char *typed, const char *candidate);

// `words` are a command's arguments. It offers flags, or a flag's choices.
void completion_offer_options(Buffer *out, const OptionGroup *groups, int count, char **words);
