#include "train/corpus.h"

#include "kernels/random.h"

#include <pthread.h>

// Room for the grammar. What does not fit is left out, and so is reported as an unknown name.
enum { MOST_RULES = 128, MOST_CHOICES = 1024, MOST_ROLES = 32 };

typedef struct {
    Text name;
    const Text *choices;
    uint32_t count;
} Rule;

// Written once, by index_grammar.
static Rule rules[MOST_RULES];
static Text choices[MOST_CHOICES];

// Takes from `text` what precedes the first `separator`, and drops the separator.
static Text take_until(Text *text, char separator) {
    const char *found = memchr(text->data, separator, text->size);
    Text taken = {text->data, found ? (size_t)(found - text->data) : text->size};
    size_t used = taken.size + (found != NULL);
    *text = (Text){text->data + used, text->size - used};
    return taken;
}

static void index_grammar(void) {
    size_t rule_count = 0, choice_count = 0;
    for (Text rest = corpus_grammar(); rest.size > 0 && choice_count < MOST_CHOICES;) {
        Text line = take_until(&rest, '\n');
        if (line.size == 0 || line.data[0] == '#')
            continue;
        if (line.data[0] == '[') {
            if (rule_count == MOST_RULES)
                return;
            rules[rule_count++] = (Rule){{line.data + 1, line.size - 2}, choices + choice_count};
        } else if (rule_count > 0) {
            choices[choice_count++] = line;
            rules[rule_count - 1].count++;
        }
    }
}

// A choice that stays fixed for one story.
typedef struct {
    Text name, choice;
} Role;

typedef struct {
    RandomSource source;
    uint64_t draws;
    Role roles[MOST_ROLES];
    int role_count;
    Buffer *out;
    bool capital; // the next letter starts a sentence
} Story;

static uint32_t draw(Story *story, uint32_t count) {
    return random_block(story->source, story->draws++).word[0] % count;
}

static const Rule *find_rule(Text name) {
    for (int i = 0; i < MOST_RULES; i++)
        if (rules[i].count > 0 && text_equal(rules[i].name, name))
            return &rules[i];
    return NULL;
}

static bool is_cast(const Story *story, const Text *choice) {
    for (int i = 0; i < story->role_count; i++)
        if (story->roles[i].choice.data == choice->data)
            return true;
    return false;
}

// Two roles never share a choice while the rule has another.
static Text cast_role(Story *story, const Rule *rule, Text name) {
    for (int i = 0; i < story->role_count; i++)
        if (text_equal(story->roles[i].name, name))
            return story->roles[i].choice;
    uint32_t pick = draw(story, rule->count);
    for (uint32_t tries = 0; tries < rule->count && is_cast(story, &rule->choices[pick]); tries++)
        pick = (pick + 1) % rule->count;
    if (story->role_count < MOST_ROLES)
        story->roles[story->role_count++] = (Role){name, rule->choices[pick]};
    return rule->choices[pick];
}

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

// What {reference} stands for. A mistaken one gives "{}", which the tests look for.
static Text resolve(Story *story, Text reference) {
    Text name = take_until(&reference, '.'), mistake = text_of("{}");
    bool is_role = name.size > 0 && is_digit(name.data[name.size - 1]);
    const Rule *rule = find_rule((Text){name.data, name.size - is_role});
    if (!rule)
        return mistake;
    Text fields = is_role ? cast_role(story, rule, name) : rule->choices[draw(story, rule->count)];
    Text field = take_until(&fields, ';');
    for (char number = '1'; reference.size > 0 && number < reference.data[0]; number++)
        field = take_until(&fields, ';');
    return field.size > 0 ? field : mistake;
}

static Text draw_alternative(Story *story, Text alternatives) {
    uint32_t count = 1;
    for (size_t i = 0; i < alternatives.size; i++)
        count += alternatives.data[i] == '|';
    for (uint32_t skipped = draw(story, count); skipped > 0; skipped--)
        take_until(&alternatives, '|');
    return take_until(&alternatives, '|');
}

static void write_character(Story *story, char character) {
    if (story->capital && character >= 'a' && character <= 'z')
        character = (char)(character - 'a' + 'A');
    story->capital = false;
    buffer_append(story->out, &character, 1);
}

static void expand(Story *story, Text text) {
    while (text.size > 0) {
        char first = text.data[0];
        text = (Text){text.data + 1, text.size - 1};
        if (first == '^')
            story->capital = true;
        else if (first == '(')
            expand(story, draw_alternative(story, take_until(&text, ')')));
        else if (first == '{' && !text_starts_with(text, "}"))
            expand(story, resolve(story, take_until(&text, '}')));
        else
            write_character(story, first);
    }
}

void corpus_document(uint64_t index, Buffer *out) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, index_grammar);
    // The seed is arbitrary. It keeps these draws apart from those of a run with a small seed.
    Story story = {.source = {0x73746f72696573, index}, .out = out};
    expand(&story, text_of("{story}"));
}
