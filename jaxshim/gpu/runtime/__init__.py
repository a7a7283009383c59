"""What the GPU's drivers share: queues, devices, the vendor's libraries, and compilation."""
