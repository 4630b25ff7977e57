package permit

import (
	"context"
	"net/url"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/permit/control"
)

// memoLife is how long a memo is kept. A worker that starts in the second half of
// that renews it. Its loss has the effect of an upgrade from a release without one.
const memoLife = 366 * 24 * time.Hour

// A memo is an API's [control.Memo], and what the store held when it was read.
type memo struct {
	control.Memo
	text  string
	until gate.Instant
}

func memoName(a *Request) string { return "memo:" + url.PathEscape(a.API.Name) }

// loadMemo reads the memo of a's API, or starts one. api is a view of its gate from
// just before, so that limits there without a memo show an earlier release.
func (k *Manager) loadMemo(ctx context.Context, a *Request, api *snapshot) (*memo, error) {
	state, err := k.Store.Load(ctx, memoName(a), k.now())
	if err != nil {
		return nil, err
	}
	m := &memo{text: state.Control, until: state.Until}
	if m.text != "" {
		stored, err := control.DecodeMemo(m.text)
		if err != nil {
			return nil, err
		}
		m.Memo = *stored
	} else if api.state.Writes != 0 && len(api.control.Terms.Limits) > 0 {
		m.Untallied = control.NewUntallied(a.API.PerKey.Limits, k.now())
		for _, quota := range a.API.Keys {
			m.Untallied.Narrow(quota.Limits)
		}
	}
	return m, nil
}

// saveMemo is not done if another worker has changed the memo since it was read.
func (k *Manager) saveMemo(ctx context.Context, a *Request, m *memo) (done bool, err error) {
	now := k.now()
	text := m.Encode()
	if text == m.text && m.until > now.Add(memoLife/2) {
		return true, nil
	}
	current, err := k.Store.Amend(ctx, memoName(a), gate.Amendment{From: m.text, To: text, Until: now.Add(memoLife)}, now)
	return current == text, err
}
