// Puts one file into the cache. Nothing has its final name until it is whole and checked.
#pragma once

#include "model/hub_client.h"

// Makes `path`, in a snapshot's folder, lead to the file. It downloads that unless the cache has it
// or another job is downloading it.
bool hub_blob_install(HubClient *client, const HubFile *file, const char *path, Error *error);
