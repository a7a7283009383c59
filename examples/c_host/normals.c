// Fits a plane to each patch of points on a sphere, with one call for all the patches.
//
//   cc normals.c $(pkg-config --cflags --libs jaxshim) -llapack -lblas -lm

#include <jaxshim.h>
#include <math.h>
#include <stdio.h>

enum { PATCHES = 10000, POINTS = 9 };

static double points[PATCHES][POINTS][3];
static double u[PATCHES][POINTS][3], s[PATCHES][3], vh[PATCHES][3][3];
static int32_t info[PATCHES];

static void get_sphere_point(int patch, double up, double across, double point[3]) {
  const double latitude = asin(1.8 * patch / PATCHES - 0.9) + up, longitude = 2.4 * patch + across;
  point[0] = cos(latitude) * cos(longitude);
  point[1] = cos(latitude) * sin(longitude);
  point[2] = sin(latitude);
}

int main(void) {
  for (int patch = 0; patch < PATCHES; ++patch) {
    double mean[3] = {0};
    for (int i = 0; i < POINTS; ++i) {
      get_sphere_point(patch, 0.01 * (i / 3 - 1), 0.01 * (i % 3 - 1), points[patch][i]);
      for (int j = 0; j < 3; ++j) mean[j] += points[patch][i][j] / POINTS;
    }
    for (int i = 0; i < 3 * POINTS; ++i) points[patch][i / 3][i % 3] -= mean[i % 3];
  }

  const jaxshim_status status =
      jaxshim_dgesdd(/*full_matrices=*/0, /*compute_uv=*/1, PATCHES, POINTS, 3, &points[0][0][0],
                     &u[0][0][0], &s[0][0], &vh[0][0][0], info);
  if (status != JAXSHIM_OK) {
    fprintf(stderr, "%s\n", jaxshim_status_message(status));
    return 1;
  }

  // The last right singular vector is the normal, which on a sphere points along the radius.
  double worst = 0;
  for (int patch = 0; patch < PATCHES; ++patch) {
    double radius[3], cosine = 0;
    get_sphere_point(patch, 0, 0, radius);
    for (int j = 0; j < 3; ++j) cosine += radius[j] * vh[patch][2][j];
    worst = fmax(worst, info[patch] == 0 ? acos(fmin(fabs(cosine), 1)) : INFINITY);
  }
  printf("%d normals, each within %.1e radians\n", PATCHES, worst);
  return 0;
}
