package gate

import (
	"math"
	"slices"
	"time"
)

// blocksInLimit is how many of the largest blocks a limit holds. A worker that finds a limit
// full may wait for a whole window, and so miss what another gives back of its block just after.
const blocksInLimit = 32

// A Block is quota that one request acquires for several calls, so that the rest of them
// need no request. It is not safe for concurrent use.
type Block struct {
	// Request is what to ask the store for, and At is the [Decision.At] of its grant.
	Request Request
	At      Instant
	// Left is the unused amount of each limit.
	Left []int64
}

// SpareCalls is how many more calls like req, which must have Costs, a block may hold
// if it is to take only one part in share of what any limit has left after req.
func (s *State) SpareCalls(req *Request, share int64, now Instant) int64 {
	block := Request{Margin: req.Margin, Lead: req.Lead} // it never comes from the reserve
	spare := int64(math.MaxInt64)
	for i, cost := range req.Costs {
		if cost == 0 {
			continue
		}
		limit := &req.Limits[i]
		left := s.Left(limit, &block, now) - cost
		spare = min(spare, left/share/cost, limit.Capacity()/blocksInLimit/cost-1)
	}
	return max(0, spare)
}

// NewBlock returns a block that pays for req, which must have Costs, and for spare calls
// like it. It is dated later than req by life, the time in which those calls may start.
func NewBlock(req *Request, spare int64, life time.Duration) *Block {
	b := &Block{Request: *req}
	b.Request.Lead += life
	b.Request.Urgent = false // any request may use a block, so it never comes from the reserve
	b.Request.Costs = make([]int64, len(req.Costs))
	b.Left = make([]int64, len(req.Costs))
	for i, cost := range req.Costs {
		b.Request.Costs[i] = (1 + spare) * cost
		b.Left[i] = spare * cost
	}
	return b
}

// Covers reports whether all the amounts are left.
func (b *Block) Covers(amounts []int64) bool {
	for i, amount := range amounts {
		if amount > b.Left[i] {
			return false
		}
	}
	return true
}

// Spend takes all the amounts from what is left, or none.
func (b *Block) Spend(amounts []int64) (spent bool) {
	if !b.Covers(amounts) {
		return false
	}
	for i, amount := range amounts {
		b.Left[i] -= amount
	}
	return true
}

// Part returns the block's request as it would have been for only these costs, and with
// no lease. That is the [Settlement.Grant] for them.
func (b *Block) Part(costs []int64) Request {
	part := b.Request
	part.Costs = costs
	part.Lease = ""
	part.SpareLeases = nil
	return part
}

// Refund returns the settlement that gives back what is left, or nil if nothing is. Send
// it only once, because a second credit for the same quota would break the limit.
func (b *Block) Refund() *Settlement {
	if !slices.ContainsFunc(b.Left, func(left int64) bool { return left > 0 }) {
		return nil
	}
	return &Settlement{Grant: b.Part(b.Left), At: b.At, Unsent: true}
}
