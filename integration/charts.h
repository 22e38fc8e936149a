// The report's pictures, as inline SVG.
#pragma once

#include "integration/results.h"

// The subject's ranks by steps, with the first difference ringed.
void chart_write_grid(Buffer *out, const Comparison *comparison);

// For each step that recorded losses, a chart with a curve for each run.
void chart_write_losses(Buffer *out, const TestResult *result);
