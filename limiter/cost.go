package limiter

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/gate"
)

// ErrCostTooHigh is wrapped by the error for a cost that is more than a limit
// allows at once, so that no wait would help.
var ErrCostTooHigh = errors.New("the cost is more than the limit allows at once")

// A Cost says how much a permit spends. A limit that no Cost names spends 1, and
// a limit that is charged 0 is not consulted. A permit that spends nothing at all
// still reports [Permit.Remaining], of the limit with least left.
type Cost struct {
	counts string
	amount int64
}

// Weight makes one call count as n against the limits that count calls.
func Weight(n int64) Cost { return Cost{amount: n} }

// Count spends n against the limits whose [Limit.Counts] is name.
func Count(name string, n int64) Cost { return Cost{counts: name, amount: n} }

// assignCosts writes each cost to the amounts of the limits that count it.
func (l *Limiter) assignCosts(amounts []int64, costs []Cost) error {
	for _, c := range costs {
		if c.amount < 0 || c.amount > gate.MaxAmount {
			return fmt.Errorf("limiter: a cost must be from 0 to %d, not %d", int64(gate.MaxAmount), c.amount)
		}
		counted := c.counts == ""
		for i := range l.limits {
			if l.limits[i].Counts == c.counts {
				amounts[i] = c.amount
				counted = true
			}
		}
		if !counted {
			return fmt.Errorf("limiter: no limit counts %q", c.counts)
		}
	}
	return nil
}

// setCosts sets what r spends, and checks that no limit is too small for it.
func (l *Limiter) setCosts(r *gate.Request, costs []Cost) error {
	onlyWeight := len(costs) == 1 && costs[0].counts == "" && costs[0].amount >= 0
	if onlyWeight && l.onlyCalls {
		r.Cost = costs[0].amount // the usual case, which need not allocate
	} else {
		r.Costs = slices.Repeat([]int64{1}, len(r.Limits))
		if err := l.assignCosts(r.Costs, costs); err != nil {
			return err
		}
	}

	free := true
	for i := range r.Limits {
		cost := r.CostOf(i)
		if cost > r.Limits[i].Capacity() {
			return fmt.Errorf("limiter: %d against %s: %w", cost, l.limits[i], ErrCostTooHigh)
		}
		if cost != 0 {
			free = false
		}
	}
	r.DescribeAll = free
	return nil
}
