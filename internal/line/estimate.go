package line

import (
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/keeper"
)

// maxTried bounds the calls that an estimate tries out one by one. The rest
// are taken to go at the rate reached by then.
const maxTried = 200_000

// Estimate says when the last of n jobs like a could start, and what it waits
// for longest on the way. It spends the gates.
func Estimate(gates Gates, a *keeper.Ask, n int, pace time.Duration, now gate.Instant) (gate.Instant, *keeper.Refusal) {
	var binding *keeper.Refusal
	waited := map[string]time.Duration{}
	turn, tried := now, min(n, maxTried)
	for i := range tried {
		from := turn
		if i > 0 {
			from = turn.Add(pace)
		}
		var no *keeper.Refusal
		if turn, no = gates.Earliest(a, from); no != nil {
			if waited[no.Reason] += turn.Sub(from); binding == nil || waited[no.Reason] > waited[binding.Reason] {
				binding = no
			}
		}
		gates.Book(a, 1, turn)
	}
	if n > tried {
		turn = now + gate.Instant(float64(turn-now)*float64(n)/float64(tried))
	}
	return turn, binding
}
