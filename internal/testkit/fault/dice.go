package fault

import "time"

// Dice is a source of randomness with no state. Its value depends only on the seed and
// on what was mixed into it. With math/rand it would also depend on which goroutine came
// first. Mix in a different label for each decision.
type Dice uint64

// With returns dice that also depend on label.
func (d Dice) With(label string) Dice {
	const fnvPrime = 1099511628211
	for i := range len(label) {
		d = (d ^ Dice(label[i])) * fnvPrime
	}
	return d.WithInt(int64(len(label)))
}

// WithInt returns dice that also depend on n.
func (d Dice) WithInt(n int64) Dice {
	// The finalizer of SplitMix64.
	d += Dice(n+1) * 0x9e3779b97f4a7c15
	d = (d ^ d>>30) * 0xbf58476d1ce4e5b9
	d = (d ^ d>>27) * 0x94d049bb133111eb
	return d ^ d>>31
}

// Chance reports whether the event named by label, of probability p, happens.
func (d Dice) Chance(label string, p float64) bool {
	if p <= 0 {
		return false
	}
	uniform := float64(d.With(label)>>11) / (1 << 53) // 53 bits fill a float64 in [0, 1)
	return uniform < p
}

// Between returns a duration in [lo, hi), to the nanosecond, or lo if that
// range is empty.
func (d Dice) Between(label string, lo, hi time.Duration) time.Duration {
	if hi <= lo {
		return lo
	}
	return lo + time.Duration(d.With(label)%Dice(hi-lo))
}
