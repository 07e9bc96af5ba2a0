"""A blueprint for each owner that takes messages. Each scales on instances of its own."""

from azure.functions import Blueprint, ServiceBusMessage

from functions import instance
from treadle.platforms.azure.settings import SERVICE_BUS_CONNECTION
from treadle.platforms.azure.topology import SUBSCRIPTIONS, Subscription


def blueprint_of(subscription: Subscription) -> Blueprint:
    blueprint = Blueprint()

    # One message an invocation: a batched trigger serves only one session at a time.
    @blueprint.function_name(subscription.name)
    @blueprint.service_bus_topic_trigger(
        "message",
        SERVICE_BUS_CONNECTION,
        subscription.topic,
        subscription.name,
        data_type="binary",
        is_sessions_enabled=subscription.sessions,
    )
    async def receive(message: ServiceBusMessage) -> None:
        bus = (await instance.ready()).azure.bus
        session, properties = message.session_id or "", message.application_properties or {}
        await bus.receive(subscription.topic, session, message.get_body(), properties)

    return blueprint


blueprints = [blueprint_of(subscription) for subscription in SUBSCRIPTIONS]
