"""Turns the arguments of a public function, of any kind of array, into a call of a target."""
