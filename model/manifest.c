#include "model/manifest.h"

#include "base/digest.h"
#include "base/files.h"
#include "base/options.h"

#include <stdio.h>
#include <stdlib.h>

// The file ends with a checksum of all before this.
#define SEAL ",\n  \"checksum\": \"" DIGEST_FORMAT "\"\n}\n"

void manifest_add_file(Manifest *manifest, const char *name, uint64_t checksum) {
    manifest->files[manifest->file_count].name = name;
    manifest->files[manifest->file_count++].checksum = checksum;
}

void manifest_write(const Manifest *manifest, Buffer *out) {
    DataPosition position = manifest->position;
    buffer_printf(out, "{\n  \"format\": %d,\n  \"step\": %d", CHECKPOINT_FORMAT, manifest->step);
    if (manifest->resumable) {
        buffer_printf(out, ",\n  \"resume\": {\"optimizer_steps\": %d, \"step_shape\": \"%s\"",
                      manifest->optimizer_steps, manifest->step_shape);
        buffer_printf(out, ",\n    \"data_digest\": \"" DIGEST_FORMAT "\", \"epoch\": %" PRIu64,
                      position.data_digest, position.epoch);
        buffer_printf(out, ", \"document\": %" PRIu64 ", \"tokens\": %" PRIu64 "}",
                      position.document, position.tokens);
    }
    buffer_printf(out, ",\n  \"files\": {");
    for (int i = 0; i < manifest->file_count; i++)
        buffer_printf(out, "%s\n    \"%s\": \"" DIGEST_FORMAT "\"", i ? "," : "",
                      manifest->files[i].name, manifest->files[i].checksum);
    buffer_printf(out, "\n  }");
    buffer_printf(out, SEAL, digest_bytes(out->data, out->size, 0));
}

static bool check_seal(Text text, Error *error) {
    char seal[64];
    size_t size = (size_t)snprintf(seal, sizeof seal, SEAL, (uint64_t)0);
    if (text.size >= size)
        snprintf(seal, sizeof seal, SEAL, digest_bytes(text.data, text.size - size, 0));
    return (text.size >= size && memcmp(text.data + text.size - size, seal, size) == 0) ||
           BAD_INPUT(error, "it is damaged: its own checksum does not match");
}

static bool read_count(const Value *table, const char *key, uint64_t *count, Error *error) {
    const Value *value = value_find(table, key);
    return value_expect(value, key, VALUE_INTEGER, error) &&
           seed_from_value(key, value, count, error);
}

static bool read_digest(const Value *value, const char *name, uint64_t *digest, Error *error) {
    TRY(value_expect(value, name, VALUE_STRING, error));
    *digest = strtoull(value->text.data, NULL, 16);
    return true;
}

static bool stays_inside(Text path) {
    for (const char *slash; (slash = memchr(path.data, '/', path.size));) {
        size_t size = (size_t)(slash - path.data);
        TRY(path_is_plain_name((Text){path.data, size}));
        path = (Text){slash + 1, path.size - size - 1};
    }
    return path_is_plain_name(path);
}

static bool parse_manifest(Arena *arena, Text text, Manifest *manifest, Error *error) {
    const Value *root;
    int format = 0;
    TRY(json_parse(arena, text, &root, error) &&
        field_int(root, "format", 1, INT32_MAX, &format, error));
    if (format > CHECKPOINT_FORMAT)
        return BAD_INPUT(error, "checkpoint format %d needs a newer lockstep", format);
    const Value *resume = value_find(root, "resume"), *files = value_find(root, "files");
    TRY(check_seal(text, error) && field_int(root, "step", 0, INT32_MAX, &manifest->step, error) &&
        value_expect(files, "files", VALUE_TABLE, error));
    if (files->count > MOST_MANIFEST_FILES)
        return BAD_INPUT(error, "it lists too many files");
    for (size_t i = 0; i < files->count; i++) {
        uint64_t checksum;
        if (!stays_inside(files->items[i].key))
            return BAD_INPUT(error, "the file '%s' lies outside the folder",
                             files->items[i].key.data);
        TRY(read_digest(&files->items[i], "a checksum", &checksum, error));
        manifest_add_file(manifest, files->items[i].key.data, checksum);
    }
    DataPosition *position = &manifest->position;
    Text shape = text_of("");
    TRY(field_text(resume, "step_shape", &shape, error));
    manifest->step_shape = shape.data;
    manifest->resumable = resume != NULL;
    return !resume ||
           (field_int(resume, "optimizer_steps", 0, INT32_MAX, &manifest->optimizer_steps, error) &&
            read_digest(value_find(resume, "data_digest"), "data_digest", &position->data_digest,
                        error) &&
            read_count(resume, "epoch", &position->epoch, error) &&
            read_count(resume, "document", &position->document, error) &&
            read_count(resume, "tokens", &position->tokens, error));
}

bool manifest_check(const Manifest *manifest, const char *folder, const char *name,
                    uint64_t checksum, Error *error) {
    for (int i = 0; i < manifest->file_count; i++)
        if (strcmp(manifest->files[i].name, name) == 0 && manifest->files[i].checksum == checksum)
            return true;
    return BAD_INPUT(error,
                     "%s/%s is damaged: it does not match its checksum in " MANIFEST_NAME
                     " (if you edited it, delete " MANIFEST_NAME
                     " to use the folder as a plain model)",
                     folder, name);
}

bool manifest_read(Arena *arena, const char *folder, Manifest **out, Error *error) {
    const char *path = path_join(arena, folder, MANIFEST_NAME, error);
    *out = NULL;
    TRY(path);
    if (!path_exists(path))
        return true;
    Manifest *manifest;
    Text text;
    TRY(ALLOC(arena, manifest, 1, error) && file_read(arena, path, &text, error));
    if (!parse_manifest(arena, text, manifest, error))
        return IN_CONTEXT(error, "%s", path);
    for (int i = 0; i < manifest->file_count; i++) {
        const char *name = manifest->files[i].name;
        TRY(strstr(name, ".safetensors") ||
            ((path = path_join(arena, folder, name, error)) &&
             file_read(arena, path, &text, error) &&
             manifest_check(manifest, folder, name, digest_bytes(text.data, text.size, 0), error)));
    }
    *out = manifest;
    return true;
}
