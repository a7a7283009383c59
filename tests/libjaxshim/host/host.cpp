// Reads a batch of complex matrices, and writes L⁻¹ A times 2 + i, and their eigenvalues. Each of
// several threads computes it all, and makes its first call at the same moment as the others.

#include <jaxshim.h>

#include <atomic>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

struct Results {
  std::vector<jaxshim_complex128> x;
  std::vector<double> w;
  std::string error;
};

int main(int, char** arguments) {
  const int batch = std::stoi(arguments[1]), n = std::stoi(arguments[2]);
  std::vector<jaxshim_complex128> a(batch * n * n);
  if (std::fread(a.data(), sizeof(a[0]), a.size(), stdin) != a.size()) return 2;

  std::vector<Results> results(8, {a, std::vector<double>(batch * n), ""});
  std::vector<std::thread> threads;
  std::atomic<size_t> ready{0};
  for (Results& r : results) {
    threads.emplace_back([&] {
      auto c = a;
      std::vector<int32_t> info(batch);
      for (++ready; ready < results.size();) std::this_thread::yield();
      jaxshim_status status = jaxshim_zpotrf(true, batch, n, c.data(), c.data(), info.data());
      if (!status)
        status = jaxshim_ztrsm(true, true, false, false, false, batch, n, n, {2, 1}, c.data(),
                               a.data(), r.x.data());
      if (!status)
        status = jaxshim_zheevd(true, false, batch, n, a.data(), r.w.data(), nullptr, info.data());
      r.error = jaxshim_status_message(status);
    });
  }
  for (std::thread& thread : threads) thread.join();

  for (const Results& r : results) {
    std::fprintf(stderr, "%s\n", r.error.c_str());
    std::fwrite(r.x.data(), sizeof(r.x[0]), r.x.size(), stdout);
    std::fwrite(r.w.data(), sizeof(r.w[0]), r.w.size(), stdout);
  }
}
