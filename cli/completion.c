#include "cli/completion.h"

void completion_offer(Buffer *out, const char *typed, const char *candidate) {
    if (text_starts_with(text_of(candidate), typed))
        buffer_printf(out, "%s\n", candidate);
}

static void offer_flags(Buffer *out, const OptionGroup *groups, Text typed) {
    for (const OptionGroup *group = groups; group->title; group++)
        for (const Option *option = group->options; option->name; option++)
            if (option->help && strlen(option->name) >= typed.size &&
                option_names_equal((Text){option->name, typed.size}, typed))
                buffer_printf(out, "--%s\n", option->name);
}

static void offer_choices(Buffer *out, const OptionGroup *groups, const char *flag,
                          const char *typed) {
    const Option *option = options_find(groups, (Text){flag + 2, strcspn(flag + 2, "=")});
    for (int i = 0; option && option->kind == OPTION_CHOICE && option->choices[i]; i++)
        completion_offer(out, typed, option->choices[i]);
}

static bool is_flag(const char *word) {
    return text_starts_with(text_of(word), "--");
}

void completion_offer_options(Buffer *out, const OptionGroup *groups, int count, char **words) {
    const char *typed = count > 0 ? words[count - 1] : "", *equals = strchr(typed, '=');
    if (is_flag(typed) && equals) {
        offer_choices(out, groups, typed, equals + 1); // bash replaces only what follows it
    } else if (*typed == '-') {
        offer_flags(out, groups, text_of(typed + (is_flag(typed) ? 2 : 1)));
        completion_offer(out, typed, "--help");
    } else if (count > 1 && is_flag(words[count - 2]) && !strchr(words[count - 2], '=')) {
        offer_choices(out, groups, words[count - 2], typed);
    }
}
