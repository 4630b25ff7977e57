package permit

import (
	"context"
	"net/url"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// memoLife is how long a memo is kept. A worker that starts in the second half of that
// time renews it. Losing a memo is like upgrading from a release that kept none.
const memoLife = 366 * 24 * time.Hour

// A storedMemo is an API's [control.Memo], with the text and the expiry that the store
// held when it was read.
type storedMemo struct {
	control.Memo
	text  string
	until gate.Instant
}

func memoName(req *Request) string { return "memo:" + url.PathEscape(req.API.Name) }

// loadMemo reads the API's memo, or starts one. apiSnap must have been read just before.
func (e *limitEditor) loadMemo(ctx context.Context, req *Request, apiSnap *snapshot) (*storedMemo, error) {
	state, err := e.Store.Load(ctx, memoName(req), e.now())
	if err != nil {
		return nil, err
	}
	memo := &storedMemo{text: state.Control, until: state.Until}
	if memo.text != "" {
		decoded, err := control.DecodeMemo(memo.text)
		if err != nil {
			return nil, err
		}
		memo.Memo = *decoded
		return memo, nil
	}

	// Shared limits without a memo were stored by an earlier release, which kept no tallies.
	if apiSnap.isStored() && len(apiSnap.control.Terms.Limits) > 0 {
		memo.Untallied = control.NewUntallied(req.API.PerKey.Limits, e.now())
		for _, quota := range req.API.Keys {
			memo.Untallied.Narrow(quota.Limits)
		}
	}
	return memo, nil
}

// saveMemo stores the memo if it has changed, or is due for renewal.
func (e *limitEditor) saveMemo(ctx context.Context, req *Request, memo *storedMemo) (done bool, err error) {
	now := e.now()
	text := memo.Encode()
	if text == memo.text && memo.until > now.Add(memoLife/2) {
		return true, nil
	}
	amendment := gate.Amendment{From: memo.text, To: text, Until: now.Add(memoLife)}
	stored, err := e.Store.Amend(ctx, memoName(req), amendment, now)
	return stored == text, err
}
