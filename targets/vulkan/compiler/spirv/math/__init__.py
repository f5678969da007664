"""Math functions, built from the few that Vulkan makes precise."""
