from .async_producer import ACKNOWLEDGE_S as ACKNOWLEDGE_S
