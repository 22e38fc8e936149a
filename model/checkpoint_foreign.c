// Recognizes checkpoints that lockstep does not read, to say what to do about them.
#include "model/checkpoint.h"

#include "base/numbers.h"

#include <dirent.h>
#include <errno.h>

static bool refuse_by_ending(const char *path, const char *name, Error *error) {
    static const struct {
        const char *ending, *kind, *remedy;
    } kinds[] = {
        {".gguf", "a GGUF file", "use the safetensors repository that it was converted from"},
        {".distcp", "a torchtitan DCP checkpoint",
         "export safetensors with torchtitan's --checkpoint.last_save_in_hf"},
        {".bin", "a PyTorch .bin file", "get safetensors from transformers' save_pretrained"},
        {".pth", "a PyTorch .pth file", "convert it to a Hugging Face folder of safetensors"},
        {".pt", "a PyTorch .pt file", "convert it to a Hugging Face folder of safetensors"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_ends_with(text_of(name), kinds[i].ending))
            return BAD_INPUT(error, "%s %s %s, which lockstep does not read; %s", path,
                             path == name ? "is" : "holds", kinds[i].kind, kinds[i].remedy);
    return true;
}

static bool refuse_series(const char *path, const char *name, Error *error) {
    return !text_starts_with(text_of(name), "step-") ||
           BAD_INPUT(error, "%s holds a job's checkpoints; name one of its step-N folders", path);
}

bool checkpoint_refuse_foreign(const char *path, Error *error) {
    if (!path_is_folder(path))
        return refuse_by_ending(path, path, error) &&
               BAD_INPUT(error,
                         "%s is a file; name the folder that holds config.json and the "
                         "safetensors files",
                         path);
    DIR *folder = opendir(path);
    if (!folder)
        return BAD_INPUT(error, "cannot open %s: %s", path, strerror(errno));
    bool has_safetensors = false, has_foreign = false;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        has_safetensors |= strstr(entry->d_name, ".safetensors") != NULL;
        has_foreign |= !refuse_by_ending(path, entry->d_name, error) ||
                       !refuse_series(path, entry->d_name, error);
    }
    closedir(folder);
    return has_safetensors || !has_foreign;
}
