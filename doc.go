// Package warren runs RabbitMQ consumers the way net/http runs web services:
// a [Router] binds a [Handler] to each queue, and [Middleware] wraps every
// delivery.
//
// A handler never touches a channel. It returns an error, and the router
// settles the delivery from that:
//
//	nil                   acknowledged
//	RetryAfter(err, d)    runs again after d, as its next attempt
//	Throttle(err, d)      the whole route waits for d, and then it runs again
//	Requeue(err)          runs again after a pause, with no attempt counted
//	Reject(err)           left to the broker's own dead-lettering
//	Discard(err)          acknowledged and logged
//	Permanent(err)        a copy goes to the dead-letter queue, with the cause
//	anything else         the same, after any retries that middleware makes
//
// Most services give their router middleware.Standard, which adds retries and
// traces. Package topology describes the queues, package broker connects and
// publishes, and package warrentest runs a service in a test.
//
// A delivery is acknowledged only after its handler succeeded or its copy was
// confirmed. So nothing is lost, and after a crash or a lost connection a
// message may be handled twice.
package warren
