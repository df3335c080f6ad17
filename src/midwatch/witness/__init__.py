"""The witness: checks of outside evidence, the incidents that they open, and pages."""
