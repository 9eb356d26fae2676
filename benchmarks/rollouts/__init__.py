"""What updates cost the clients of Triton, Ray Serve and BentoML."""
