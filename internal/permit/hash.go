package permit

import (
	"hash/fnv"
	"strconv"
)

// Fingerprint shortens text that only has to be told from other text.
func Fingerprint(text string) string {
	h := fnv.New32a()
	h.Write([]byte(text))
	return strconv.FormatUint(uint64(h.Sum32()), 36)
}

// Jitter turns text into a number from 0 to 1. It stands in for a random number, so that
// waits are spread over jobs and yet a simulation replays exactly.
func Jitter(text string) float64 {
	h := fnv.New64a()
	h.Write([]byte(text))
	const golden = 0x9e3779b97f4a7c15 // spreads a change in the last byte to the top bits
	return float64(h.Sum64()*golden>>11) / (1 << 53)
}
