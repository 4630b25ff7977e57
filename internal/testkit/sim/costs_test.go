package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/job"
)

func TestJobsWithNoCostPassOneThatWaitsForItsCost(t *testing.T) {
	for name, limit := range map[string]string{
		"a long wait": "{rate: 1000/hour, counts: tokens}",
		"short waits": "{rate: 1000/2s, counts: tokens, algorithm: token-bucket}",
		"all keys":    "{rate: 1000/hour, counts: tokens, scope: api}",
	} {
		runOnBothHosts(t, name, books("limits: ["+limit+", {rate: 600/minute, match: POST /free/*}]"), func(r rig) {
			r.submit(urgent(costing(900, Jobs("", "costly", 40)))...)
			time.Sleep(20 * time.Second)
			free := costing(0, Jobs("", "free", 100))
			r.submit(free...)
			r.awaitState(job.Succeeded, free, 10*time.Second)
		})
	}
}

func TestCheapJobsThatKeepComingDoNotStarveACostlyOne(t *testing.T) {
	const bucket = "rate: 1000/minute, counts: tokens, algorithm: token-bucket"
	const twoEndpoints = "{" + bucket + "}, {rate: 600/minute, match: POST /cheap/*}"
	for name, c := range map[string]struct {
		limits                    string
		costlyUrgent, cheapUrgent bool
	}{
		"urgent, on the same endpoint":            {limits: "{" + bucket + "}", costlyUrgent: true},
		"urgent, under a limit with match":        {limits: "{" + bucket + ", match: POST /*}", costlyUrgent: true},
		"urgent, on another endpoint":             {limits: twoEndpoints, costlyUrgent: true},
		"under a match that covers two endpoints": {limits: "{" + bucket + ", match: POST /*}, {rate: 600/minute, match: POST /cheap/*}"},
		"both normal": {limits: twoEndpoints},
		"both urgent": {limits: twoEndpoints, costlyUrgent: true, cheapUrgent: true},
	} {
		runOnBothHosts(t, name, books("limits: ["+c.limits+"]"), func(r rig) {
			costly := costing(900, Jobs("", "costly", 2))
			if c.costlyUrgent {
				costly = urgent(costly)
			}
			r.submit(costly...)
			for _, cheap := range costing(80, Jobs("", "cheap", 30)) {
				time.Sleep(5 * time.Second)
				cheap.Urgent = c.cheapUrgent
				r.submit(cheap)
			}
			r.judge(time.Hour)
			between(r, "the second costly job", max(r.called("costly-0"), r.called("costly-1")), 45*time.Second, time.Minute)
		})
	}
}

func TestCostlyJobsThatKeepComingDoNotStarveCheapOnes(t *testing.T) {
	yaml := books("limits: [{rate: 1000/minute, counts: tokens, algorithm: token-bucket}, {rate: 600/minute, match: POST /cheap/*}]")
	runOnBothHosts(t, "two endpoints", yaml, func(r rig) {
		for i, costly := range costing(900, Jobs("", "costly", 20)) {
			r.submit(costly)
			time.Sleep(20 * time.Second)
			if i == 2 {
				r.submit(costing(10, Jobs("", "cheap", 1))...)
			}
		}
		r.judge(time.Hour)
		between(r, "the cheap job", r.called("cheap-0"), r.called("costly-2"), r.called("costly-3"))
	})
}

func TestALineKeepsItsRightOfWayWhenAnotherGivesUpItsOwn(t *testing.T) {
	yaml := books(`limits: [{rate: 1000/10m, counts: tokens, algorithm: token-bucket},
		{rate: 600/minute, match: POST /costly/*}, {rate: 600/minute, match: POST /older/*}]`)
	runOnBothHosts(t, "two urgent lines", yaml, func(r rig) {
		r.submit(costing(1000, Jobs("", "first", 1))...)
		time.Sleep(2 * time.Second)
		r.submit(urgent(costing(60, Jobs("", "older", 1)))...)
		r.submit(urgent(costing(900, Jobs("", "costly", 1)))...)
		time.Sleep(10 * time.Second)
		r.submit(costing(10, Jobs("", "cheap", 50))...)
		r.judge(time.Hour)
		between(r, "the first normal job", r.callsOf("cheap")[0].At.Sub(r.began), r.called("costly-0"), time.Hour)
	})
}

func TestLinesDoNotWaitForEachOtherWhenThereIsRoomForAll(t *testing.T) {
	const lines = 4
	limits := "{rate: 1000/10m, algorithm: fixed-window, counts: tokens}"
	for i := range lines {
		limits += fmt.Sprintf(", {rate: 600/minute, match: POST /line%d/*}", i)
	}
	runOnBothHosts(t, "a new window", books("limits: ["+limits+"]"), func(r rig) {
		r.submit(costing(1000, Jobs("", "first", 1))...)
		for i := range lines {
			time.Sleep(5 * time.Second)
			r.submit(costing(int64(100-i), Jobs("", fmt.Sprint("line", i), 1))...)
		}
		r.judge(time.Hour)
		for i := range lines {
			id := fmt.Sprintf("line%d-0", i)
			between(r, id, r.called(id), 10*time.Minute, 10*time.Minute+1500*time.Millisecond)
		}
	})
}

func TestACancelledJobGivesUpItsRightOfWay(t *testing.T) {
	yaml := books("limits: [{rate: 1000/hour, counts: tokens}, {rate: 600/minute, match: POST /costly/*}]")
	runOnBothHosts(t, "an hour's wait", yaml, func(r rig) {
		for _, costly := range costing(900, Jobs("", "costly", 2)) {
			r.submit(costly)
			time.Sleep(10 * time.Second)
		}
		cheap := costing(1, Jobs("", "cheap", 30))
		r.submit(cheap...)
		time.Sleep(3 * time.Minute)
		equal(r, "cheap calls while the costly job waits", len(r.callsOf("cheap")), 0)
		r.must(r.Cancel("costly-1"))
		r.awaitState(job.Succeeded, cheap, 5*time.Second)
	})
}

func TestAJobWithNoCostTakesNoOthersPastACostlyOne(t *testing.T) {
	yaml := books("limits: [{rate: 1000/hour, counts: tokens, algorithm: token-bucket}, {rate: 600/minute, match: POST /cheap/*}]")
	runOnBothHosts(t, "one page", yaml, func(r rig) {
		r.submit(urgent(costing(900, Jobs("", "costly", 2)))...)
		time.Sleep(40 * time.Minute)
		cheap := costing(10, Jobs("", "cheap", 30))
		cheap[0].Cost = map[string]int64{"tokens": 0}
		r.submit(cheap...)
		r.judge(time.Hour)
		secondCostly := r.callsOf("costly")[1].At.Sub(r.began)
		between(r, "the second costly job", secondCostly, 48*time.Minute, 48*time.Minute+10*time.Second)
	})
}

// twoCosts has an endpoint and a limit for each of two costs, of which the output's has a period.
func twoCosts(period string) string {
	return books(`limits: [
		{rate: 1000/minute, counts: input, algorithm: token-bucket}, {rate: 600/minute, match: POST /in/*},
		{rate: 1000/` + period + `, counts: output, algorithm: token-bucket}, {rate: 600/minute, match: POST /out/*}]`)
}

func withCosts(input, output int64, j job.Job) job.Job {
	j.Cost = map[string]int64{"input": input, "output": output}
	return j
}

func TestAJobThatWaitsLongForOneCostLeavesTheOtherLimitToOthers(t *testing.T) {
	runOnBothHosts(t, "48 minutes", twoCosts("hour"), func(r rig) {
		r.submit(withCosts(1000, 0, Jobs("", "first", 1)[0]))
		time.Sleep(2 * time.Second)
		r.submit(withCosts(900, 900, Jobs("", "costly", 1)[0]))
		time.Sleep(10 * time.Second)
		r.submit(withCosts(0, 900, Jobs("", "out", 1)[0]))
		time.Sleep(5 * time.Minute)
		in := withCosts(10, 0, Jobs("", "in", 1)[0])
		r.submit(in)
		r.awaitState(job.Succeeded, []job.Job{in}, 5*time.Second)
	})
}

func TestLinesThatPassACostlyJobTogetherLeaveItsRoom(t *testing.T) {
	const lines = 4
	limits := `{rate: 1000/10m, counts: input}, {rate: 1000/minute, counts: output, algorithm: token-bucket},
		{rate: 600/minute, match: POST /out/*}`
	for i := range lines {
		limits += fmt.Sprintf(", {rate: 600/minute, match: POST /in%d/*}", i)
	}
	runOnBothHosts(t, "four backlogs", books("limits: ["+limits+"]"), func(r rig) {
		r.submit(withCosts(1000, 0, Jobs("", "first", 1)[0]))
		time.Sleep(2 * time.Second)
		r.submit(withCosts(800, 900, Jobs("", "costly", 1)[0]))
		time.Sleep(2 * time.Second)
		for i := range lines {
			for _, j := range Jobs("", fmt.Sprint("in", i), 15) {
				r.submit(withCosts(100, 0, j))
			}
		}
		time.Sleep(time.Until(r.began.Add(9*time.Minute + 50*time.Second)))
		r.submit(withCosts(0, 900, Jobs("", "out", 1)[0])) // so the costly job cannot go as soon as the input has room
		time.Sleep(5 * time.Minute)
		between(r, "the costly job", r.called("costly-0"), 10*time.Minute+30*time.Second, 11*time.Minute)
	})
}

func TestAJobWithTwoCostsIsNotStarvedByEachInTurn(t *testing.T) {
	runOnBothHosts(t, "two streams", twoCosts("minute"), func(r rig) {
		for _, costly := range Jobs("", "costly", 2) {
			r.submit(withCosts(900, 900, costly))
		}
		in := Jobs("", "in", 40)
		out := Jobs("", "out", 40)
		for i := range in {
			time.Sleep(5 * time.Second)
			r.submit(withCosts(80, 0, in[i]), withCosts(0, 80, out[i]))
		}
		equal(r, "costly calls while the others keep coming", len(r.callsOf("costly")), 2)
	})
}

func TestJobsWithNoCostTakeNoOthersPastTheRotation(t *testing.T) {
	yaml := books("limits: [{rate: 1000/minute, counts: tokens, algorithm: token-bucket, scope: api}]")
	everyOtherFree := func(jobs []job.Job) []job.Job {
		for i := 0; i < len(jobs); i += 2 {
			costing(0, jobs[i:i+1])
		}
		return jobs
	}
	runOnBothHosts(t, "batches", yaml, func(r rig) {
		r.submit(costing(900, Jobs("a", "costly", 2))...)
		for i := range 12 {
			time.Sleep(5 * time.Second)
			r.submit(everyOtherFree(costing(80, Jobs("b", fmt.Sprint("cheap", i), 2)))...)
		}
		equal(r, "costly calls while the others keep coming", len(r.callsOf("costly")), 2)
	})
	runOnBothHosts(t, "a backlog", yaml, func(r rig) {
		r.submit(costing(500, Jobs("a", "costly", 10))...)
		time.Sleep(5 * time.Second)
		r.submit(everyOtherFree(costing(20, Jobs("b", "cheap", 300)))...)
		time.Sleep(35 * time.Second)
		equal(r, "costly calls", len(r.callsOf("costly")), 3)
	})
}

func TestJobsThatAreHeldUpExpireTogether(t *testing.T) {
	yaml := books("limits: [{rate: 1000/hour, counts: tokens}, {rate: 600/minute, match: POST /cheap/*}]")
	runOnBothHosts(t, "300 jobs", yaml, func(r rig) {
		r.submit(urgent(costing(900, Jobs("", "costly", 2)))...)
		time.Sleep(time.Minute)
		cheap := costing(1, Jobs("", "cheap", 300))
		for i := range cheap {
			cheap[i].ExpiresAt = time.Now().Add(time.Minute)
		}
		r.submit(cheap...)
		r.awaitState(job.Dead, cheap, time.Minute+10*time.Second)
	})
}

func TestAJobThatWaitsForItsEndpointsLimitKeepsNoClaimOnACost(t *testing.T) {
	yaml := books("limits: [{rate: 1000/minute, counts: tokens}, {rate: 1/minute, match: POST /images/*}]")
	runOnBothHosts(t, "one a minute", yaml, func(r rig) {
		r.submit(costing(950, Jobs("", "first", 1))...)
		time.Sleep(2 * time.Second)
		r.submit(urgent(costing(100, Jobs("", "images", 1)))...)
		time.Sleep(40 * time.Second)
		r.submit(costing(0, Jobs("", "images", 2))[1]) // it takes the endpoint's slot
		time.Sleep(25 * time.Second)
		cheap := costing(10, Jobs("", "cheap", 1))
		r.submit(cheap...)
		r.awaitState(job.Succeeded, cheap, 5*time.Second)
	})
}
