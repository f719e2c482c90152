/* The row-by-row sums of a Lorentz layer, for lorentz_compiled.py. lorentz_math.py has the formulas.
 *
 * A point is `width` space-like numbers and then its time-like one. A layer's parts lie side by side in rows of
 * `stride` numbers. `by_x` is the gradient of x. Each bound is written so that a NaN passes through it.
 */
#include <math.h>
#include <stdint.h>

#define EACH(index, count) for (int64_t index = 0; index < (count); index++)

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define KERNEL __attribute__((target_clones("avx2", "default"))) void
#else
#define KERNEL void
#endif

static inline float dot(const float *left, const float *right, int64_t width) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    EACH(j, width) sum += left[j] * right[j];
    return sum;
}

/* What takes a mean of points back to the manifold. */
static inline float centroid_scale(const float *mean, int64_t width, float k) {
    float squared = mean[width] * mean[width] - dot(mean, mean, width);
    return squared < k ? 1 : sqrtf(k / squared);
}

KERNEL enter(int64_t rows, float smallest_norm, float max_radius, const float *k, const float *norms, float *time,
             float *factor) {
    float root = sqrtf(*k);
    EACH(i, rows) {
        float norm = norms[i] < smallest_norm ? smallest_norm : norms[i];
        float radius = norm / root > max_radius ? max_radius : norm / root;
        float grown = expm1f(radius), shrunk = grown / (grown + 1);
        time[i] = root * (1 + (grown - shrunk) / 2);
        factor[i] = root * (grown + shrunk) / (2 * norm);
    }
}

/* `time` and `factor` grow as the root of K does, but for the radius, which shrinks unless it is clamped. */
KERNEL enter_back(int64_t rows, int64_t stride, float smallest_norm, float max_radius, const float *k,
                  const float *norms, const float *time, const float *factor, const float *projected,
                  const float *by_time, float *restrict by_projected, float *by_k) {
    float root = sqrtf(*k);
    double sum = 0;
    EACH(i, rows) {
        float *by_row = by_projected + i * stride, own_factor = factor[i];
        EACH(j, stride) by_row[j] *= own_factor;
        float by_log_factor = dot(by_row, projected + i * stride, stride), by_log_time = by_time[i] * time[i];
        float norm = norms[i] < smallest_norm ? smallest_norm : norms[i];
        float radius = norm / root, slope = own_factor * norm / time[i];
        sum += by_log_time + by_log_factor;
        if (radius < max_radius) sum -= radius * (by_log_time * slope + by_log_factor / slope);
    }
    *by_k += sum / (2 * *k);
}

KERNEL time_of(int64_t rows, int64_t width, const float *k, const float *space, float *time) {
    EACH(i, rows) time[i] = sqrtf(dot(space + i * width, space + i * width, width) + *k);
}

KERNEL time_of_back(int64_t rows, int64_t width, const float *space, const float *time, const float *by_time,
                    float *restrict by_space, float *by_k) {
    double sum = 0;
    EACH(i, rows) {
        float pull = by_time[i] / time[i];
        EACH(j, width) by_space[i * width + j] += pull * space[i * width + j];
        sum += pull;
    }
    *by_k += sum / 2;
}

/* The part that starts at column `first`, as points. Without a `factor` the rows are taken as they are. */
KERNEL lift(int64_t rows, int64_t width, int64_t stride, int64_t first, const float *k, const float *projected,
            const float *factor, const float *time, const float *time_weight, const float *bias,
            float *restrict points) {
    projected += first, time_weight += first, bias += first;
    EACH(i, rows) {
        float *point = points + i * (width + 1), own_factor = factor ? factor[i] : 1, own_time = time[i], sum = 0;
#pragma omp simd reduction(+ : sum)
        EACH(j, width) {
            point[j] = own_factor * projected[i * stride + j] + own_time * time_weight[j] + bias[j];
            sum += point[j] * point[j];
        }
        point[width] = sqrtf(sum + *k);
    }
}

KERNEL lift_back(int64_t rows, int64_t width, int64_t stride, int64_t first, const float *points,
                 const float *by_points, const float *time, const float *time_weight, float *restrict by_mapped,
                 float *restrict by_time, float *restrict by_time_weight, float *restrict by_bias, float *by_k) {
    time_weight += first, by_mapped += first, by_time_weight += first, by_bias += first;
    double pulls = 0;
    EACH(i, rows) {
        const float *point = points + i * (width + 1), *by_point = by_points + i * (width + 1);
        float pull = by_point[width] / point[width], own_time = time[i], sum = 0;
#pragma omp simd reduction(+ : sum)
        EACH(j, width) {
            float by_value = by_point[j] + pull * point[j];
            by_mapped[i * stride + j] = by_value;
            by_bias[j] += by_value;
            by_time_weight[j] += own_time * by_value;
            sum += by_value * time_weight[j];
        }
        by_time[i] += sum;
        pulls += pull;
    }
    *by_k += pulls / 2;
}

KERNEL add_centroids(int64_t rows, int64_t width, const float *k, const float *means, float *restrict total) {
    EACH(i, rows) {
        const float *mean = means + i * (width + 1);
        float scale = centroid_scale(mean, width, *k);
        EACH(j, width) total[i * width + j] += scale * mean[j];
    }
}

KERNEL add_centroids_back(int64_t rows, int64_t width, const float *k, const float *means, const float *by_total,
                          float *restrict by_means, float *by_k) {
    double sum = 0;
    EACH(i, rows) {
        const float *mean = means + i * (width + 1), *by_row = by_total + i * width;
        float *by_mean = by_means + i * (width + 1), scale = centroid_scale(mean, width, *k);
        float along = scale * dot(by_row, mean, width) / *k, pull = scale * scale * along;
        EACH(j, width) by_mean[j] = scale * by_row[j] + pull * mean[j];
        by_mean[width] = -pull * mean[width];
        sum += along;
    }
    *by_k += sum / 2;
}
