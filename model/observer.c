#include "model/observer.h"

#include "base/progress.h"

#include <stdio.h>

bool observe_module(Observer *observer, const char *prefix, int layer, Observation observation,
                    Error *error) {
    progress_note();
    if (!observer)
        return true;
    char name[96];
    if (layer == NO_LAYER)
        snprintf(name, sizeof name, "%s%s", prefix, observation.name);
    else
        snprintf(name, sizeof name, "%smodel.layers.%d%s", prefix, layer, observation.name);
    observation.name = name;
    return observer->observe(observer, &observation, error);
}
