#include "integration/charts.h"

#include "base/numbers.h"

#include <limits.h>
#include <math.h>

enum { CELL = 12, GRID_LEFT = 24, AXIS_HEIGHT = 16 };

static void write_cell(Buffer *out, const Comparison *comparison, int rank, int column) {
    static const char *const classes[] = {NULL, "agrees", "missing", "differs"};
    const Witness *witness = comparison_subject(comparison, rank);
    const char *state = classes[witness->cells[column]];
    int64_t first = comparison->first_step + (int64_t)column * comparison->steps_per_cell;
    int64_t last = MIN(first + comparison->steps_per_cell - 1, (int64_t)comparison->last_step);
    bool is_first = comparison->finding == TRACES_DIFFER && witness->odd &&
                    comparison->step >= first && comparison->step <= last;
    if (!state)
        return;
    buffer_printf(out,
                  "<rect class=\"%s%s\" x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\">"
                  "<title>rank %d, step %d",
                  state, is_first ? " first" : "", GRID_LEFT + column * CELL, 1 + rank * CELL,
                  CELL - 2, CELL - 2, rank, (int)first);
    if (last > first)
        buffer_printf(out, " to %d", (int)last);
    buffer_printf(out, ": %s</title></rect>", state);
}

static void write_label(Buffer *out, int x, int y, const char *anchor, double number) {
    buffer_printf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">%.*g</text>", x, y, anchor,
                  number == floor(number) ? 10 : 4, number);
}

void chart_write_grid(Buffer *out, const Comparison *comparison) {
    int ranks = comparison->folders[SUBJECT].world_size;
    int right = GRID_LEFT + comparison->columns * CELL, bottom = ranks * CELL + AXIS_HEIGHT;
    buffer_printf(out,
                  "<svg class=\"grid\" role=\"img\" aria-label=\"ranks by steps\" width=\"%d\" "
                  "height=\"%d\">",
                  MAX(right, 100), bottom);
    for (int rank = 0; rank < ranks; rank++) {
        write_label(out, GRID_LEFT - 5, rank * CELL + CELL - 2, "end", rank);
        for (int column = 0; column < comparison->columns; column++)
            write_cell(out, comparison, rank, column);
    }
    write_label(out, GRID_LEFT, bottom - 4, "start", comparison->first_step);
    if (comparison->columns > 3)
        write_label(out, right - 2, bottom - 4, "end", comparison->last_step);
    buffer_printf(out, "</svg>");
}

enum { WIDTH = 400, HEIGHT = 170, LEFT = 48, MARGIN = 10, MOST_CURVES = 6, MOST_POINTS = 400 };

typedef struct {
    const Run *run;
    const LossPoint *points;
    size_t count;
} Curve;

typedef struct {
    Curve curves[MOST_CURVES];
    int count;
    int first_step, last_step;
    double lowest, highest;
} Plot;

static void add_curve(Plot *plot, const Run *run, int step) {
    if (step >= run->step_count || !run->steps[step].traced)
        return;
    const Buffer *losses = run->steps[step].comparison.losses;
    Curve curve = {run, (const LossPoint *)losses->data, losses->size / sizeof(LossPoint)};
    if (curve.count == 0 || (plot->count == MOST_CURVES && step_passed(&run->steps[step])))
        return;
    // A run that failed takes the place of the last, if need be.
    plot->count = MIN(plot->count + 1, (int)MOST_CURVES);
    plot->curves[plot->count - 1] = curve;
    for (size_t i = 0; i < curve.count; i++) {
        plot->first_step = MIN(plot->first_step, curve.points[i].step);
        plot->last_step = MAX(plot->last_step, curve.points[i].step);
        plot->lowest = fmin(plot->lowest, curve.points[i].loss);
        plot->highest = fmax(plot->highest, curve.points[i].loss);
    }
}

static double fraction(double value, double low, double high) {
    return high > low && isfinite(high - low) ? (value - low) / (high - low) : 0.5;
}

static void write_point(Buffer *out, const Plot *plot, LossPoint point) {
    buffer_printf(out, "%.1f,%.1f ",
                  LEFT + fraction(point.step, plot->first_step, plot->last_step) *
                             (WIDTH - LEFT - MARGIN),
                  MARGIN + (1 - fraction(point.loss, plot->lowest, plot->highest)) *
                               (HEIGHT - AXIS_HEIGHT - 2 * MARGIN));
}

// Equal curves lie on each other, so each is drawn thinner than the one below it.
static void write_curve(Buffer *out, const Plot *plot, int index) {
    const Curve *curve = &plot->curves[index];
    buffer_printf(out, "<polyline class=\"curve-%d\" stroke-width=\"%d\" points=\"", index,
                  2 * (plot->count - index));
    for (size_t i = 0; i < curve->count; i += CEIL_DIV(curve->count, MOST_POINTS))
        write_point(out, plot, curve->points[i]);
    write_point(out, plot, curve->points[curve->count - 1]);
    buffer_printf(out, "\"/>");
}

static void write_plot(Buffer *out, const Plot *plot, const Step *step) {
    int floor_y = HEIGHT - AXIS_HEIGHT;
    buffer_printf(out,
                  "<figure><figcaption><b>%s</b> loss by step</figcaption>"
                  "<svg class=\"loss\" role=\"img\" aria-label=\"loss by step\" width=\"%d\" "
                  "height=\"%d\"><path d=\"M%d 0V%dH%d\"/>",
                  step->label, WIDTH, HEIGHT, LEFT - 6, floor_y, WIDTH);
    write_label(out, LEFT - 10, MARGIN + 4, "end", plot->highest);
    write_label(out, LEFT - 10, floor_y - MARGIN + 4, "end", plot->lowest);
    write_label(out, LEFT, HEIGHT - 3, "middle", plot->first_step);
    write_label(out, WIDTH - MARGIN, HEIGHT - 3, "end", plot->last_step);
    for (int i = 0; i < plot->count; i++)
        write_curve(out, plot, i);
    buffer_printf(out, "</svg><div class=\"key\">");
    for (int i = 0; i < plot->count; i++)
        buffer_printf(out, "<span><i class=\"curve-%d\"></i>%s</span> ", i,
                      plot->curves[i].run->label);
    buffer_printf(out, "</div></figure>\n");
}

void chart_write_losses(Buffer *out, const TestResult *result) {
    buffer_printf(out, "<div class=\"figures\">");
    for (int step = 0; step < result->test->step_count; step++) {
        Plot plot = {.first_step = INT_MAX, .lowest = INFINITY, .highest = -INFINITY};
        for (int i = 0; i < result->run_count; i++)
            add_curve(&plot, &result->runs[i], step);
        if (plot.count > 0)
            write_plot(out, &plot, &result->test->steps[step]);
    }
    buffer_printf(out, "</div>\n");
}
