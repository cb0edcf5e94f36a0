// Package warren runs RabbitMQ consumers the way net/http runs web services:
// a [Router] binds a [Handler] to each queue, and [Middleware] wraps every
// delivery.
//
// A handler never touches a channel. It returns an error, and the router
// settles the delivery from that:
//
//	nil                   acknowledged
//	RetryAfter(err, d)    a copy comes back to this queue after d
//	Requeue(err)          given back as it is, after a pause
//	Reject(err)           left to the broker's own dead-lettering
//	Discard(err)          acknowledged and logged
//	anything else         a copy goes to the dead-letter queue
//
// A delivery is acknowledged only after its handler succeeded or its copy was
// confirmed. So nothing is lost, and after a crash or a lost connection a
// message may be handled twice.
package warren
