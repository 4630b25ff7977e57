package tiergate

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/testkit/gateclienttest"
)

func TestASilentBackStoreCostsTheFrontNeitherQuotaNorLeases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		front := gateclienttest.New()
		back := gateclienttest.New()
		r := daily(t, 2)
		r.Lease = "first"
		r.LeaseFor = time.Hour
		r.Concurrency = 1
		store := tiered(t, front, back)
		timesOut := func(call func(context.Context) error) {
			t.Helper()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("got %v", err)
			}
		}
		refund := gate.Settlement{Grant: r, At: acquire(t, store, r, 0).At, Unsent: true}
		back.Hung.Store(true)
		timesOut(func(ctx context.Context) error { return store.Settle(ctx, key, refund, start) })
		r.Lease = "second"
		timesOut(func(ctx context.Context) error { _, err := store.Acquire(ctx, key, r, start); return err })
		back.Hung.Store(false)
		expect(t, "spent in front", used(t, front, r, 0), 0)
		r.Lease = "third"
		expect(t, "granted afterwards", grants(t, store, r, 0, 1), 1)
	})
}
