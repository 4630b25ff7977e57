package cli

import (
	"crypto/sha256"
	"strings"

	"github.com/sluice/sluice/internal/job"
)

// A fingerprint is a short hash. It stands for a longer text in the maps that have an
// entry for each job of a file, which keeps them small.
type fingerprint [12]byte

func fingerprintOf(texts ...string) fingerprint {
	sum := sha256.Sum256([]byte(strings.Join(texts, "\x00")))
	return fingerprint(sum[:])
}

func fingerprintRef(r job.Ref) fingerprint { return fingerprintOf(r.API, r.Key, r.ID) }
