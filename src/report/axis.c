#include "report/axis.h"

#include <math.h>

void axis_take(axis *a, double value)
{
    if (!(value > 0) || isinf(value))
        return;
    value = fmin(fmax(value, 1e-6), 1e12);
    a->least = a->least > 0 ? fmin(a->least, value) : value;
    a->most = fmax(a->most, value);
}

static void add_tick(axis *a, double value)
{
    if (value >= a->low && value <= a->high && a->tick_count < MOST_TICKS)
        a->ticks[a->tick_count++] = value;
}

static void settle_log(axis *a)
{
    double decades = log10(a->most / a->least), margin = pow(10, decades * 0.06);
    a->low = a->least / margin;
    a->high = a->most * margin;
    for (int decade = (int)floor(log10(a->low)); decade <= log10(a->high);
         decade += decades > 10 ? 2 : 1) {
        add_tick(a, pow(10, decade));
        if (decades < 3.3) {
            add_tick(a, 2 * pow(10, decade));
            add_tick(a, 5 * pow(10, decade));
        }
    }
}

void axis_settle(axis *a)
{
    if ((a->is_log = a->most > 30 * a->least)) {
        settle_log(a);
        return;
    }
    a->high = a->most > 0 ? a->most * 1.12 : 1;
    double step = pow(10, floor(log10(a->high / 8))), fewest = a->high / step / 8;
    step *= fewest > 5 ? 10 : fewest > 2 ? 5 : 2;
    for (int i = 0; i < MOST_TICKS; i++)
        add_tick(a, i * step);
}

double axis_at(const axis *a, double value)
{
    value = fmin(fmax(value, a->low), a->high);
    double part = a->is_log ? log(value / a->low) / log(a->high / a->low) : value / a->high;
    return a->from + (a->to - a->from) * part;
}

void axis_label(buffer *out, const axis *a, double value)
{
    /* An even scale keeps to one unit, or its steps would look uneven. */
    double size = a->is_log ? value : a->ticks[1];
    if (value == 0)
        buffer_puts(out, "0");
    else if (a->is_ms && size < (a->is_log ? 1 : 0.1))
        buffer_printf(out, "%.6g &#181;s", value * 1e3);
    else if (a->is_ms)
        buffer_printf(out, size < 1e3 ? "%.6g ms" : "%.6g s", size < 1e3 ? value : value / 1e3);
    else if (size >= 1e3)
        buffer_printf(out, size < 1e6 ? "%.6gk" : "%.6gM", value / (size < 1e6 ? 1e3 : 1e6));
    else
        buffer_printf(out, "%.6g", value);
}
