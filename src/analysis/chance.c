#include "analysis/chance.h"

#include <math.h>

double chance_of_hits(double hits, double trials, double each)
{
    if (hits <= trials * each)
        return 1;
    double misses = trials - hits;
    double exactly = exp(lgamma(trials + 1) - lgamma(hits + 1) - lgamma(misses + 1) +
                         hits * log(each) + misses * log1p(-each));
    /* Each later term shrinks by this ratio or more, so a geometric series bounds their sum. */
    double ratio = misses * each / ((hits + 1) * (1 - each));
    return fmin(exactly / (1 - ratio), 1);
}

/* The chance of lying within ±t. For even degrees of freedom it is a finite series. */
static double t_within(double t, int even_degrees)
{
    double cosine_squared = even_degrees / (even_degrees + t * t), term = 1, sum = 1;
    for (int k = 2; k < even_degrees; k += 2) {
        term *= cosine_squared * (k - 1) / k;
        sum += term;
    }
    return sqrt(1 - cosine_squared) * sum;
}

double chance_t_distance(double chance, int degrees_of_freedom)
{
    int even_degrees = degrees_of_freedom < 2 ? 2 : degrees_of_freedom / 2 * 2;
    double low = 0, high = 1e4;
    for (int step = 0; step < 32; step++) {
        double middle = (low + high) / 2;
        if (1 - t_within(middle, even_degrees) > chance)
            low = middle;
        else
            high = middle;
    }
    return high;
}
